"""Jobs in real user and mount namespaces, made as Slurm and containers make them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from lastlap.daemon.node import syscalls
from lastlap.daemon.node.inspection import owner_view
from tests.daemon.node.inspection.test_processes import COUNT, old_file, progress_of
from tests.daemon.node.jobs import (
    NOBODY,
    await_rest,
    finish,
    in_user_namespace,
    map_every_user,
    needs_root,
    proceed,
)
from tests.daemon.node.listener import until

pytestmark = needs_root
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
PRIVATE = (
    "mount -t tmpfs -o mode=777 none private && cd private && "
    "head -c 5000 /dev/zero >data && touch -d 2001-01-01 data && chown 65534 data && "
    'ln -s "$PWD/data" link && sleep 0.05 && exec "$@"'
)


@pytest.fixture(params=["mount", "user and mount"])
def confined(request, processes, folder):
    """Starts nobody's command in a folder that the host sees with other content."""
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("cannot make namespaces here")
    (folder / "private").mkdir()
    (folder / "private/data").write_text("the host's file of the same name")

    def start(command, **options):
        command = ["unshare", "-m", "sh", "-c", PRIVATE, "-", *AS_NOBODY, *command]
        if request.param == "mount":
            return processes.start(command, **options)
        job = processes.start(in_user_namespace(command), **options)
        map_every_user(job, job.pid)
        return job

    return start


def waiting(job):
    assert job.stdout.readline()
    await_rest(job)
    return job


def test_the_name_and_files_are_the_jobs_own(confined, sense, folder):
    script = "exec 3<data 4>out; head -c 700 <&3 >&4; echo; read _"
    (folder / "solve.sh").write_text(script)
    job = waiting(confined(["sh", folder / "solve.sh"], env=os.environ | {"LASTLAP_SIZE": "12"}))
    sensor = sense(job.pid, uid=NOBODY)
    for _ in range(2):
        values = sensor.now()
        names = ("input-bytes", "input-offset", "output-bytes", "size-hint")
        assert [values[name] for name in names] == [5000, 700, 700, 12]
    assert sensor.findings.app_name.name == "solve.sh" and "files" not in sensor.absent


@pytest.mark.parametrize("name", ["data", "link", "../private/./link"])
def test_a_named_input_is_found_in_the_jobs_namespace(confined, sense, name):
    job = waiting(confined(["sh", "-c", "echo; read _", "-", name]))
    sensor = sense(job.pid, uid=NOBODY)
    assert sensor.now()["input-bytes"] == 5000
    finish(job)
    assert sensor.now()["input-bytes"] == 5000


def test_progress_is_read_from_a_private_mount(confined, sense):
    job = confined(["sh", "-c", f"exec 2>log; {COUNT}"])
    assert progress_of(job, sense(job.pid, uid=NOBODY, progress=True)) == 0.5


def test_progress_is_read_from_an_inherited_file_that_the_mount_hides(confined, sense, folder):
    with (folder / "private/log").open("w") as log:
        os.fchown(log.fileno(), NOBODY, NOBODY)
        job = confined(["sh", "-c", COUNT], stderr=log)
    assert progress_of(job, sense(job.pid, uid=NOBODY, progress=True)) == 0.5


def test_a_closed_output_has_its_last_size(confined, sense):
    job = confined(["sh", "-c", "exec 3>out; echo; read _; echo four >&3; exec 3>&-; echo; read _"])
    sensor = sense(waiting(job).pid, uid=NOBODY)
    sensor.now()
    proceed(job)
    assert sensor.now()["output-bytes"] == 5


def test_the_opt_out_is_heard(confined, sense):
    job = confined(["sh", "-c", "echo; read _"], env=os.environ | {"LASTLAP_WATCH": "off"})
    sensor = sense(waiting(job).pid, uid=NOBODY)
    sensor.now()
    assert sensor.findings.consent == "off"


def test_files_are_opened_with_no_more_than_the_owners_rights(confined, sense, processes, folder):
    """The second name leads through the entries in /proc of a process that is root's."""
    old_file(folder / "secret", 1000).chmod(0o600)
    (folder / "closed").mkdir(0o700)
    old_file(folder / "closed/inside", 2000)
    roots = processes.start(["cat"], cwd=folder / "closed")
    (folder / "detour").symlink_to(f"/proc/{roots.pid}/cwd/inside")
    with (folder / "log").open("w") as log:
        os.fchmod(log.fileno(), 0o600)
        job = confined(["sh", "-c", COUNT, "-", "../secret", "../detour", "data"], stderr=log)
    sensor = sense(job.pid, uid=NOBODY, progress=True)
    assert progress_of(job, sensor) is None
    assert sensor.now()["input-bytes"] == 5000


def test_a_program_that_is_closed_to_its_owner_has_missing_gauges(confined, sense, folder):
    Path(shutil.copy("/bin/sh", folder / "hidden")).chmod(0o711)
    hidden = [folder / "hidden", "-c", "exec 3<data; echo; read _"]
    sensor = sense(waiting(confined(["env", *hidden])).pid, uid=NOBODY)
    values = sensor.now()
    gauges = ("input-bytes", "input-offset", "output-bytes", "open-files")
    assert [values[name] for name in gauges] == [None] * 4
    assert "may not be inspected" in sensor.absent["files"]


def test_a_script_does_not_stand_for_the_closed_program_that_does_its_work(confined, sense, folder):
    Path(shutil.copy("/bin/sh", folder / "hidden")).chmod(0o711)
    job = confined(["sh", "-c", "echo; read _; ../hidden -c 'while :; do :; done'; exit"])
    sensor = sense(waiting(job).pid, uid=NOBODY)
    assert sensor.now()["input-bytes"] == 0
    job.stdin.write(b"\n")
    until(lambda: sensor.now()["input-bytes"] is None)


@pytest.mark.parametrize("confined", ["user and mount"], indirect=True)
def test_without_the_right_to_trace_the_gauges_are_missing(confined, sense, monkeypatch):
    monkeypatch.setitem(syscalls.CAPABILITIES, "CAP_SYS_PTRACE", 0)
    sensor = sense(waiting(confined(["sh", "-c", "exec 3<data; echo; read _"])).pid, uid=NOBODY)
    assert sensor.now()["input-bytes"] is None and "CAP_SYS_PTRACE" in sensor.absent["files"]


def test_links_that_loop_or_climb_out_stay_within_the_root(tmp_path):
    (tmp_path / "loop").symlink_to("/loop")
    (tmp_path / "up").symlink_to("../../..")
    assert owner_view.resolved(str(tmp_path), "/loop/file") is None
    assert owner_view.resolved(str(tmp_path), "/up/file") == "/file"
