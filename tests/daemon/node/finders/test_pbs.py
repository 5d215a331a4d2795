import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import LastlapError
from lastlap.daemon.node.finders.pbs import PbsFinder, parse_printjob, settings
from tests.daemon.node.jobs import proceed


def printout(key, *tasks):
    text = f"-----\njobid:\t{key}\n-----\nqueue:\t\tworkq\nunion type mom:\n\tuid\t{os.geteuid()}\n"
    for state, session in tasks:
        text += f"\n\tparentjobid:\t{key}\n\tstatus:\t\t1\tTI_STATE_{state}\n\tsid:\t\t{session}\n"
    return text


@pytest.fixture
def spool(folder, monkeypatch):
    """A mom's folder, with a printjob that prints the job's file as it is and notes each call."""
    (folder / "bin").mkdir()
    (folder / "bin/printjob").write_text(f'#!/bin/sh\necho >>{folder}/calls; exec cat "$2"\n')
    (folder / "bin/printjob").chmod(0o755)
    (folder / "pbs.conf").write_text(f"PBS_EXEC={folder}\n#PBS_HOME=/no\nPBS_HOME={folder}\n")
    monkeypatch.setenv("PBS_CONF_FILE", str(folder / "pbs.conf"))
    (folder / "mom_priv/jobs").mkdir(parents=True)
    return folder / "mom_priv/jobs"


def test_a_job_is_its_tasks_sessions_whatever_others_claim(spool, processes, folder):
    shell = processes.start(["sh", "-c", "(sleep 999 & echo $!); exec cat"])
    orphan = int(shell.stdout.readline())
    proceed(shell)
    claimant = processes.start(["cat"], env=os.environ | {"PBS_JOBID": "21[1].srv"})
    proceed(claimant)
    tasks = [("RUNNING", shell.pid), ("EXITED", claimant.pid)]
    (spool / "21[1].srv.JB").write_text(printout("21[1].srv", *tasks))
    finder = PbsFinder(mounts={})
    for _ in range(3):
        assert [(j.key, set(j.pids)) for j in finder.find()] == [("21[1].srv", {shell.pid, orphan})]
    assert (folder / "calls").read_text() == "\n"
    (spool / "21[1].srv.JB").unlink()
    assert finder.find() == []


def test_a_new_task_joins_its_job(spool, processes):
    first, second = processes.start(["cat"]), processes.start(["cat"])
    (spool / "5.srv.JB").write_text(printout("5.srv", ("RUNNING", first.pid)))
    (spool / "5.srv.TK").mkdir()
    finder = PbsFinder(mounts={})
    finder.find()
    (spool / "5.srv.JB").write_text(
        printout("5.srv", ("RUNNING", first.pid), ("RUNNING", second.pid))
    )
    (spool / "5.srv.TK/00000002").touch()
    assert set(finder.find()[0].pids) == {first.pid, second.pid}


def test_the_cgroup_hooks_folders_need_no_printjob(spool, processes, folder):
    task = processes.start(["cat"])
    place = folder / "cpuacct/site_prefix.service/jobid/21[1].srv"
    place.mkdir(parents=True)
    (place / "cgroup.procs").write_text(f"{task.pid}\n")
    (place.parent / "cgroup.procs").touch()
    [job] = PbsFinder(mounts={"cpuacct": folder / "cpuacct"}).find()
    assert (job.key, job.uid, job.pids, job.cgroup) == (
        "21[1].srv",
        os.geteuid(),
        (task.pid,),
        place,
    )
    assert not (folder / "calls").exists()


def in_cgroups(folder, processes, place, *names):
    for name in names:
        (folder / place / name).mkdir(parents=True)
        (folder / place / name / "cgroup.procs").write_text(f"{processes.start(['cat']).pid}\n")
    return {job.cgroup.name: job.key for job in PbsFinder(mounts={"": folder}).find()}


def test_the_folder_of_a_job_that_has_gone_is_no_job(spool, processes, folder):
    found = in_cgroups(folder, processes, "pbs_jobs.service/jobid", "4.srv.orphan", "5.srv")
    assert found == {"5.srv": "5.srv"}


def test_pbs_professionals_folders_get_their_ids_from_the_moms_files(spool, processes, folder):
    for name in ("12.srv", "123.srv", "7[4].srv", "8[1].srv", "8[2].srv"):
        (spool / f"{name}.JB").touch()
    found = in_cgroups(folder, processes, "pbs_jobs.service/jobs", "12.1", "123", "7.5", "8.2")
    assert found == {"12.1": "12.srv", "123": "123.srv", "7.5": "7[4].srv", "8.2": "cgroup-8.2"}


def test_a_printjob_that_fails_is_an_error_and_not_an_empty_node(spool, folder):
    (spool / "5.srv.JB").touch()
    (folder / "bin/printjob").write_text("#!/bin/sh\necho must be run by root >&2; exit 1\n")
    with pytest.raises(LastlapError, match=r"must be run by root.*node-as-root"):
        PbsFinder(mounts={}).find()


def test_one_damaged_job_file_does_not_hide_the_others(spool, processes):
    (spool / "4.srv.JB").mkdir()
    (spool / "5.srv.JB").write_text(printout("5.srv", ("RUNNING", processes.start(["cat"]).pid)))
    assert [job.key for job in PbsFinder(mounts={}).find()] == ["5.srv"]


def test_pbs_conf_may_have_quotes_a_mark_and_windows_line_ends(spool, folder):
    (folder / "pbs.conf").write_bytes(b'\xef\xbb\xbfPBS_HOME="/a"\r\n PBS_EXEC=/b \r\n')
    assert (settings()["PBS_HOME"], settings()["PBS_EXEC"]) == ("/a", "/b")


@pytest.mark.fuzz
@given(st.integers(0, 120), st.text(max_size=8))
def test_a_damaged_printout_never_raises(place, junk):
    text = printout("5.srv", ("RUNNING", 0), ("RUNNING", 77))
    record = parse_printjob(text[:place] + junk + text[place:])
    assert record is None or 0 not in record.sessions
