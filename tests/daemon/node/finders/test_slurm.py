import os
import shutil

import pytest

from lastlap.daemon.node.finders import slurm
from lastlap.daemon.node.finders.slurm import Placement, SlurmFinder, placement, tasks_in
from tests.daemon.node.jobs import NOBODY, NODE, needs_root, proceed, task_of
from tests.daemon.node.listener import until


@pytest.fixture
def finder(folder, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    return SlurmFinder(NODE)


def found(finder):
    return {job.key: set(job.pids) for job in finder.find()}


@pytest.mark.parametrize(
    ("line", "controller", "name", "uid"),
    [
        ("0::/system.slice/cn12_slurmstepd.scope/job_5600/step_0/user/task_0", "", "5600", None),
        ("0::/system.slice/slurmstepd.scope/job_5600/step_batch/slurm", "", "5600", None),
        (
            "0::/system.slice/slurmstepd.scope/s7QW2M4ZT0AB00/step_0/user",
            "",
            "s7QW2M4ZT0AB00",
            None,
        ),
        ("5:freezer:/slurm_cn12/uid_20001/job_5601/step_batch", "freezer", "5601", 20001),
        ("5:memory:/slurm_cn12/uid_20001/job_5601/step_batch", "memory", "5601", 20001),
        ("7:freezer:/slurm/uid_7/job_5601", "freezer", "5601", 7),
    ],
)
def test_reads_each_cgroup_layout(line, controller, name, uid):
    place = placement(f"9:name=systemd:/system.slice/slurmd.service\n{line}\n")
    assert (place.controller, place.name, place.uid) == (controller, name, uid)
    assert place.path.endswith(name)


def test_a_folder_made_inside_a_job_does_not_change_its_name():
    own = "0::/system.slice/slurmstepd.scope/job_5/step_0/user"
    assert placement(f"{own}/slurmstepd.scope/job_6/step_0").name == "5"
    assert placement("0::/system.slice/slurmstepd.scope/system\n3:freezer:/\n") is None


@pytest.mark.parametrize(("controller", "expected"), [("", [12]), ("freezer", [11, 12])])
def test_slurms_own_processes_are_left_out_of_a_cgroup(tmp_path, controller, expected):
    for pid, name in enumerate([".", "step_0", "step_0/user/task_0"], start=10):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / name / "cgroup.procs").write_text(f"{pid}\n")
    assert tasks_in(tmp_path, Placement(controller, "", "1")) == expected


def test_steps_join_their_job_and_leave_it(processes, finder):
    batch = processes.stepd("12.batch", ["cat"])
    processes.stepd("12.extern", ["sleep", "999"])
    assert found(finder) == {"12": {task_of(batch)}}
    step = processes.stepd("12.0", ["cat"])
    assert found(finder) == {"12": {task_of(batch), task_of(step)}}
    step.communicate()
    assert found(finder) == {"12": {task_of(batch)}}
    batch.communicate()
    assert found(finder) == {}


@pytest.mark.parametrize("job", ["1", "1234567"])
def test_a_step_whose_title_was_cut_is_known_by_its_socket(processes, finder, job):
    batch = processes.stepd(f"{job}.batch", ["cat"], title_chars=18)
    processes.stepd(f"{job}.extern", ["sleep", "999"], title_chars=18)
    assert found(finder) == {job: {task_of(batch)}}


def test_other_nodes_and_clusters_on_the_host_are_left_alone(processes, finder, folder):
    processes.stepd("1.batch", ["cat"], node=f"{NODE}1")
    processes.stepd("2.batch", ["cat"], conf=folder / "other.conf")
    processes.stepd("3.batch", ["cat"])
    assert set(found(finder)) == {"3"}


def test_the_jobs_environment_is_not_believed(processes, finder):
    proceed(processes.stepd("3.batch", ["env", "-i", "SLURM_JOB_ID=99", "cat"]))
    assert set(found(finder)) == {"3"}


def test_a_program_that_only_looks_like_a_stepd_is_not_one(processes, finder, folder):
    os.symlink("/bin/sh", folder / "slurmstepd")
    proceed(processes.stepd("3.batch", ["cat"]))
    assert found(finder) == {}


@needs_root
def test_a_users_own_stepd_is_not_believed(processes, finder):
    processes.stepd("3.batch", ["cat"], user=NOBODY)
    assert found(finder) == {}


@needs_root
def test_the_job_belongs_to_the_user_of_its_tasks(processes, finder):
    proceed(processes.stepd("3.batch", ["setpriv", f"--reuid={NOBODY}", "cat"]))
    assert [job.uid for job in finder.find()] == [NOBODY]


@pytest.mark.parametrize("name", ["job_77", "s7QW2M4ZT0AB00"])
def test_a_cgroup_brings_in_detached_processes(processes, finder, cgroup, name):
    job = cgroup / "slurmstepd.scope" / name
    stepd, detached = processes.stepd("77.batch", ["cat"]), processes.start(["cat"])
    for part, pid in (
        ("slurm", stepd.pid),
        ("user/task_0", task_of(stepd)),
        ("user/task_1", detached.pid),
    ):
        (job / "step_batch" / part).mkdir(parents=True)
        (job / "step_batch" / part / "cgroup.procs").write_text(str(pid))
    [seen] = finder.find()
    assert (seen.key, seen.cgroup, set(seen.pids)) == ("77", job, {task_of(stepd), detached.pid})


def join(cgroup, part, pid):
    place = cgroup / "slurmstepd.scope/job_77" / part
    place.mkdir(parents=True, exist_ok=True)
    (place / "cgroup.procs").write_text(str(pid))


def test_a_double_forked_child_is_found_at_the_next_scan(processes, finder, cgroup, monkeypatch):
    monkeypatch.setattr(slurm, "_SETTLING_S", -1)
    monkeypatch.setattr(slurm, "_RELIST_S", 3600)
    script = "read _; sleep 999 & echo; read _; (sleep 999 & echo $!); read _; echo; read _"
    stepd = processes.stepd("77.batch", ["sh", "-c", script])
    join(cgroup, "step_batch/slurm", stepd.pid)
    join(cgroup, "step_batch/user/task_0", task_of(stepd))
    found(finder), found(finder), proceed(stepd)
    assert found(finder)["77"] == {task_of(stepd)}
    orphan = int(proceed(stepd))
    proceed(stepd)
    assert found(finder)["77"] == {task_of(stepd), orphan}


def test_an_adopted_login_is_not_the_jobs_work_but_a_rank_started_by_ssh_is(
    processes, finder, cgroup, folder
):
    batch = processes.stepd("77.batch", ["cat"])
    join(cgroup, "step_batch/slurm", batch.pid)
    join(cgroup, "step_batch/user/task_0", task_of(batch))
    sshd = processes.start([shutil.copy("/bin/sh", folder / "sshd"), "-c", "cat; exit"])
    login = processes.start(["-sh", "-c", "cat; exit"], executable="/bin/sh")
    proceed(sshd), proceed(login)
    rank = until(lambda: task_of(sshd))
    for pid in (sshd.pid, rank, login.pid, task_of(login)):
        join(cgroup, "step_extern/user/task_special", pid)
    assert found(finder)["77"] == {task_of(batch), rank}
