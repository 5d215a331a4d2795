import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.daemon.node.inspection.app_name import app_name_of


@pytest.mark.parametrize(
    ("program", "command", "name", "scripted"),
    [
        ("gmx_mpi", "gmx mdrun -s secret.tpr", "gmx_mpi", False),
        ("x264", "x264 in.y4m", "x264", False),
        ("python3.11", "python -u -X dev /home/a/train.py --lr 3", "train.py", True),
        ("python3.13t", "python -m pkg.solve data", "pkg.solve", True),
        ("python3.11", "python -u -m submitit.core._submit logs", "submitit", True),
        ("python3.11", "python -mpkg.solve data", "pkg.solve", True),
        ("python3.11", "python -uc 'token=1' data", "python", True),
        ("python3.11", "python - data", "python", True),
        ("python3.11", "python /w/.snakemake/scripts/tmpk3_x9abq.plot.py", "plot.py", True),
        ("perl", "perl -lane print data", "perl", True),
        ("R", "R --no-echo --file=/a/fit.R --args 3", "fit.R", True),
        ("java", "java -Xmx4g -cp lib -jar /opt/picard.jar Sort", "picard.jar", True),
        ("julia", "julia -t 8 --project=. sim.jl", "sim.jl", True),
        ("bash", "bash -eu loop.sh", "loop.sh", True),
        ("bash", "bash -euo pipefail loop.sh", "loop.sh", True),
        ("ld-linux-x86-64.so.2", "ld.so /opt/vasp_std", "vasp_std", False),
    ],
)
def test_names(program, command, name, scripted):
    assert app_name_of(program, shlex.split(command))[:2] == (name, scripted)


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("srun", "srun vasp"),
        ("orterun", "mpirun -np 2 vasp"),
        ("starter-suid", "apptainer exec a.sif vasp"),
        ("bash", "bash /var/spool/slurmd/job00001/slurm_script"),
        ("bash", "bash /var/spool/pbs/mom_priv/jobs/1.srv.SC"),
        ("dash", "sh -ec secret"),
        ("bash", "bash -s secret"),
        ("python3.11", "python /venv/bin/torchrun train.py"),
    ],
)
def test_launchers_have_no_name(program, command):
    assert app_name_of(program, shlex.split(command)) is None


def test_snakemake_names_a_task_only_if_nothing_else_runs():
    task = app_name_of("python3.11", shlex.split("python -m snakemake --target-jobs align:n=1"))
    whole = app_name_of("python3.11", shlex.split("python /venv/bin/snakemake --cores 4"))
    assert (task.name, task.shell, whole.name, whole.shell) == (
        "snakemake",
        True,
        "snakemake",
        False,
    )


@pytest.mark.fuzz
@given(
    st.sampled_from(["python3", "R", "java", "bash", "a\udcff"]), st.lists(st.text("-mc/a=\udcff "))
)
def test_a_name_is_short_text_and_never_a_path(program, arguments):
    if app_name := app_name_of(program, [program, *arguments]):
        assert 0 < len(app_name.name.encode().decode()) <= 100 and "/" not in app_name.name
