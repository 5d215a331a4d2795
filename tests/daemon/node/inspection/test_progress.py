"""Real processes that state, print and report their progress."""

import os
import shlex
import sys

import pytest

import lastlap
from lastlap.daemon.node.inspection import files, progress
from tests.daemon.node.jobs import NOBODY, needs_root, proceed

ALL = {"progress": True, "progress_inputs": True}
REPORT = f"{shlex.quote(sys.executable)} -m lastlap progress"
STEPS = "for n in 1 2 3 4 5; do echo step ${n}0 >&2; done"


@pytest.fixture
def start(processes, folder):
    """Runs a script, whose stderr is `log`, up to its first `pause`."""

    def started(script, *arguments, mode="w", **options):
        with (folder / "log").open(mode) as log:
            script = f"pause() {{ echo; read _; }}; {script}; pause"
            job = processes.start(["sh", "-c", script, "-", *arguments], stderr=log, **options)
        job.stdout.readline()
        return job

    return started


@pytest.fixture(autouse=True)
def always_young(monkeypatch):
    monkeypatch.setattr(progress, "YOUNG_S", 1e9)


def belief_of(sensor):
    sensor.read(last=True)
    return sensor.findings.progress.belief


def solver(*arguments):
    """A program, unlike a shell, whose working folder is searched for inputs."""
    code = "import sys\nfor n in range(1, 6): print('step', n * 10, file=sys.stderr)\n"
    code += "print(flush=True); input()"
    return "exec " + shlex.join([sys.executable, "-S", "-c", code, *arguments])


@pytest.mark.parametrize("name", ["run.cfg", "case/run.cfg"])
@pytest.mark.parametrize("named", [True, False])
def test_a_total_is_found_in_a_deck_that_is_never_seen_open(start, sense, folder, name, named):
    (folder / "case").mkdir()
    (folder / name).write_text("nsteps = 200\n")
    (folder / "earlier.log").write_text("nsteps = 100\n")
    assert belief_of(sense(start(solver(*[name] * named)).pid, **ALL)).share == 0.25


def test_a_named_deck_outranks_another_runs(start, sense, folder):
    (folder / "small.cfg").write_text("nsteps = 200\n")
    (folder / "large.cfg").write_text("nsteps = 900\n")
    assert belief_of(sense(start(solver("small.cfg")).pid, **ALL)).total == 200


@pytest.mark.parametrize("settings", [{}, {"progress": True}, {"progress_inputs": True}])
def test_an_older_configuration_reads_no_input(start, sense, folder, monkeypatch, settings):
    (folder / "run.cfg").write_text("nsteps = 200\n")
    seen, pread = [], os.pread
    sensor = sense(start(solver("run.cfg", "--steps", "200")).pid, **settings)
    monkeypatch.setattr(files.os, "pread", lambda *a: seen.append(pread(*a)) or seen[-1])
    assert belief_of(sensor) is None
    assert sensor.findings.progress.pairs is None
    assert b"step 50" in b"".join(seen)
    assert b"nsteps" not in b"".join(seen)


def test_without_inputs_no_stated_number_is_sent(start, sense):
    job = start("pause; for n in 1 2 3; do echo step $n/12 >&2; pause; done")
    sensor = sense(job.pid, progress=True)
    for _ in range(3):
        proceed(job)
        belief = belief_of(sensor)
    assert (belief.done, belief.total, belief.unit) == (25, 100, "percent")


@needs_root
@pytest.mark.parametrize(("mode", "share"), [(0o600, None), (0o644, 0.25)])
def test_a_deck_is_read_as_the_owner(start, sense, folder, mode, share):
    (folder / "run.cfg").write_text("nsteps = 200\n")
    (folder / "run.cfg").chmod(mode)
    script = f"{STEPS}; echo; exec tail -f /dev/null run.cfg >/dev/null 2>&3"
    job = start(f"exec 3>&2; {script}", "run.cfg", user=NOBODY, group=NOBODY, extra_groups=[])
    sensor = sense(job.pid, uid=NOBODY, **ALL)
    sensor.age_s = lambda: 5.0
    belief = belief_of(sensor)
    assert (belief and belief.share) == share


def test_an_earlier_jobs_part_of_an_appended_log_is_not_read(start, sense, folder):
    (folder / "log").write_text("nsteps 60\nstep 10\nstep 20\nstep 30\n")
    os.utime(folder / "log", (1e9, 1e9))
    job = start(f"pause; echo nsteps 500 >&2; {STEPS}", mode="a")
    sensor = sense(job.pid, **ALL)
    assert belief_of(sensor) is None
    proceed(job)
    assert belief_of(sensor).share == 0.1


def test_a_new_daemon_picks_the_count_up_from_a_long_log(start, sense):
    job = start("echo nsteps 80000 >&2; seq -f 'step %g' 40000 >&2")
    assert belief_of(sense(job.pid, **ALL)).share == 0.5


def test_checkpoints_count_where_output_is_silent(processes, sense, folder):
    code = "for n in range(1, 5): print(flush=True); input(); open(f'epoch_{n}.pt', 'w')\n"
    code += "print(flush=True); input()"
    job = processes.start([sys.executable, "-S", "-c", code, "--epochs", "16"])
    job.stdout.readline()
    sensor = sense(job.pid, **ALL)
    for moment in range(4):
        proceed(job)
        # A folder's time may be too coarse to tell such quick steps apart.
        os.utime(folder, (moment, moment))
        belief = belief_of(sensor)
    assert belief.share == 0.25


@pytest.mark.parametrize(("size", "buffered"), [(4096, True), (4000, False)])
def test_output_in_whole_blocks_seems_buffered(start, sense, folder, size, buffered):
    sensor = sense(start(f"yes | head -c {size} >&2").pid, **ALL)
    sensor.age_s = lambda: 10.0
    os.utime(folder / "log", (sensor.began + 9,) * 2)
    assert belief_of(sensor) is None
    assert sensor.findings.progress.buffered == buffered


@pytest.mark.parametrize("settings", [{}, ALL])
@pytest.mark.parametrize(
    "script",
    [
        f"(env -i {REPORT} 3 12 >/dev/null 2>&1; true)",
        f"{shlex.quote(sys.executable)} -c 'import lastlap; lastlap.report_progress(3, 12)' | cat",
        "echo 0: LASTLAP_PROGRESS 3 12 >&2; echo 90% >&2",
    ],
    ids=["command", "call", "line"],
)
def test_a_job_reports_for_itself_whatever_the_site_reads(
    start, sense, processes, script, settings
):
    other = processes.start(["cat"])
    belief = belief_of(sense(start(script).pid, **settings))
    assert (belief.layer, belief.done, belief.total) == ("reported", 3, 12)
    assert belief_of(sense(other.pid, **settings)) is None


@pytest.mark.parametrize(
    ("script", "share"),
    [
        (f"echo nsteps 100 >&2; {STEPS}", None),
        ("echo LASTLAP_PROGRESS 3 12 >&2", None),
        (f"{REPORT} 3 12", 0.25),
    ],
    ids=["log", "line", "command"],
)
def test_an_owner_opts_out_of_reading_alone(start, sense, script, share):
    sensor = sense(start(script, env=os.environ | {"LASTLAP_READ": "off"}).pid, **ALL)
    values = sensor.now()
    assert values["progress"] == share
    assert values["rss-bytes"] > 0
    assert sensor.findings.progress.unread_by == "owner"


@pytest.mark.parametrize(("settings", "unread_by"), [({}, "site"), (ALL, "")])
def test_a_node_says_when_its_site_reads_no_output(start, sense, settings, unread_by):
    sensor = sense(start(STEPS).pid, **settings)
    sensor.now()
    assert sensor.findings.progress.unread_by == unread_by


@pytest.mark.parametrize("numbers", [(2, 1), (-1, 5), (0, 0), (float("nan"), 1), (1, float("inf"))])
def test_numbers_that_give_no_share_are_not_reported(numbers):
    assert lastlap.report_progress(*numbers) is False


def test_epochs_leave_the_node_only_where_inputs_are_read(start, sense):
    job = start("for n in 0 1 2 3; do echo Epoch $n loss 0.$((9 - n)) >&2; done")
    assert sense(job.pid, **ALL).now()["epochs"] == 3
    assert "epochs" not in sense(job.pid, progress=True).now()
