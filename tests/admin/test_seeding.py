import os

from lastlap.admin.history_import import find_history
from lastlap.training.accounting.log import Log

SACCT = """\
#!/bin/sh
d='|'
for word; do case $word in --delimiter=*) d=${word#*=};; esac; done
echo "JobID${d}User${d}State${d}Elapsed${d}JobName"
echo "1${d}eve${d}COMPLETED${d}60${d}x"
echo "2|ann|TIMEOUT|999|the rest of eve's name"
"""


def test_a_jobs_name_cannot_add_a_job_to_the_first_import(tmp_path, monkeypatch):
    (tmp_path / "sacct").write_text(SACCT)
    (tmp_path / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with find_history("slurm") as paths:
        assert [job.user for job in Log(paths).jobs()] == ["eve"]
