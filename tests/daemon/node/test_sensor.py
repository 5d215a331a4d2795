import errno
import os
import subprocess

import pytest

from lastlap.daemon.node.perf import counters, event_open
from lastlap.daemon.node.perf.event_open import Code, Event
from lastlap.daemon.node.perf.events import probe
from lastlap.daemon.node.procfs import proc, tree
from tests import needs
from tests.daemon.node.jobs import await_end, finish, proceed, python, task_of

TOUCH = """
import mmap, os, sys, threading, time
def touch(pages):
    memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
    for page in range(pages):
        memory[page * mmap.PAGESIZE] = 1
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(1000))
"""


@pytest.mark.parametrize("by", ["thread", "cgroup"])
def test_totals_agree_with_perf_stat_within_two_percent(
    processes, sense, perf_events, folder, request, by
):
    cgroup = request.getfixturevalue("cgroup") if by == "cgroup" else None
    work = f"""{TOUCH}
print(); input()
# The thread stays, since the switches of one that no reading has seen are lost.
touched = threading.Event()
def work():
    [touch(4000) for _ in range(5)]; touched.set(); time.sleep(999)
threading.Thread(target=work).start(); touched.wait()
if not os.fork():
    [touch(4000) for _ in range(5)]; burn(1); print(); input(); os._exit(0)
# Counting by cgroup charges a few microseconds more for each switch, so there are not too many.
os.wait(); burn(1); [time.sleep(1e-5) for _ in range(2000)]
print(); input(); os._exit(0)
"""
    faults = ("page-faults", "minor-faults")
    names = ",".join(["task-clock", "cpu-clock", "context-switches", *(f"{f}:u" for f in faults)])
    command = [needs.program("perf"), "stat", "-x;", "-o", "perf.csv", "-e", names, *python(work)]
    job = processes.start(command, env=os.environ | {"LC_ALL": "C"})
    job.stdout.readline()
    if cgroup:
        (cgroup / "cgroup.procs").write_text(str(task_of(job)))
    sensor = sense(task_of(job), cgroup=cgroup)
    sensor.now()
    if cgroup and not sensor.counters.by_cgroup:
        pytest.skip("perf cannot count by cgroup here")
    for _ in range(2):
        sensor.now()
        proceed(job)
    sensor.now()
    job.communicate(b"\n")
    ours = sensor.now()
    rows = (line.split(";") for line in (folder / "perf.csv").read_text().splitlines())
    theirs = {row[2].removesuffix(":u"): float(row[0]) for row in rows if len(row) > 2}
    assert theirs["page-faults"] > 40_000
    if not theirs["context-switches"]:
        del theirs["context-switches"]  # perf counts none for an ordinary user.
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, rel=0.02)


def test_counts_threads_and_children_whenever_they_were_born(processes, sense, perf_events):
    job = processes.start(
        python(f"""{TOUCH}
go, done = os.pipe(), os.pipe()
def actor(pages, orphan=False):
    if not os.fork():
        if not (orphan and os.fork()):
            act(pages)
        os._exit(0)
def act(pages):
    os.read(go[0], 1); touch(pages); os.write(done[1], b"!")
threading.Thread(target=act, args=[2000]).start(); actor(4000)
print(); input()
threading.Thread(target=act, args=[8000]).start(); actor(16000); actor(32000, orphan=True)
os.write(go[1], bytes(5)); [os.read(done[0], 1) for _ in range(5)]
print(); input()
""")
    )
    job.stdout.readline()
    sensor = sense(job.pid)
    before = sensor.now()["page-faults"]
    proceed(job)
    assert 62_000 <= sensor.now()["page-faults"] - before < 64_000


def test_a_job_found_late_starts_from_its_totals_so_far(processes, sense):
    job = processes.start(python(f"{TOUCH}\ntouch(5000); burn(0.2); print(); input()"))
    job.stdout.readline()
    fake = Event("instructions", (Code(event_open.SOFTWARE_TYPE, 1),))
    sensor = sense(job.pid, events=(*probe(()).events, fake))
    values = sensor.now()
    assert values["task-clock"] >= 180 and values["page-faults"] >= 5000
    assert sensor.partial == ("instructions",)


def test_a_new_step_joins_the_totals_once(processes, sense):
    work = f"{TOUCH}\nprint(); input(); touch(9000); print(); input()"
    steps = [processes.start(python(work)) for _ in "ab"]
    for step in steps:
        step.stdout.readline()
    sensor = sense(steps[0].pid)
    sensor.now()
    proceed(steps[0])
    sensor.adopt([steps[1].pid])
    sensor.now()
    proceed(steps[1])
    expected = sum(proc.stat(step.pid).minor_faults for step in steps)
    assert sensor.now()["minor-faults"] == pytest.approx(expected, abs=200)


@pytest.mark.parametrize("parent", ["reaps", "ignores", "leaves"])
def test_io_of_a_process_that_has_exited_is_counted_once(processes, sense, parent):
    job = processes.start(
        python(
            """
import os, signal, sys
how = sys.argv[1]
signal.signal(signal.SIGCHLD, signal.SIG_IGN if how == "ignores" else signal.SIG_DFL)
hold, ready = os.pipe(), os.pipe()
if not os.fork():
    if how == "leaves" and os.fork():
        os.read(hold[0], 1); os._exit(0)
    os.write(os.open(os.devnull, os.O_WRONLY), bytes(1_000_000))
    print(os.getpid()); os.read(ready[0], 1); os._exit(0)
input()
if how == "leaves":
    os.write(hold[1], b"!"); os.wait()
print(); input(); os.write(ready[1], b"!")
if how == "reaps":
    os.wait()
input(); os.write(os.open(os.devnull, os.O_WRONLY), bytes(500_000)); print(); input()
""",
            parent,
        )
    )
    writer = int(job.stdout.readline())
    sensor = sense(job.pid)
    sensor.now()
    proceed(job)
    sensor.now()
    job.stdin.write(b"\n")
    await_end(writer)
    sensor.now()
    proceed(job)
    assert sensor.now()["write-bytes"] == pytest.approx(1_500_000, abs=100)


def test_io_of_a_child_that_is_reaped_during_a_reading_is_counted_once(
    processes, sense, monkeypatch
):
    job = processes.start(
        python("""
import os
if not (child := os.fork()):
    os.write(os.open(os.devnull, os.O_WRONLY), bytes(1_000_000)); os._exit(0)
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
print(); input(); os.wait(); print(); input()""")
    )
    job.stdout.readline()
    sensor = sense(job.pid)
    sensor.now()
    refresh = sensor.tree.refresh
    with monkeypatch.context() as patch:
        patch.setattr(sensor.tree, "refresh", lambda: (refresh(), proceed(job)))
        totals = [sensor.now()["write-bytes"]]
    totals += [sensor.now()["write-bytes"] for _ in range(2)]
    assert totals == pytest.approx([1_000_000] * 3, abs=100)


def test_the_last_totals_are_read_from_the_zombie(processes, sense):
    job = processes.start(["sh", "-c", "echo; read _; head -c 300000 /dev/zero >/dev/null"])
    job.stdout.readline()
    sensor = sense(job.pid)
    rss_bytes = sensor.now()["rss-bytes"]
    finish(job)
    values = sensor.now()
    assert values["write-bytes"] == 300_001
    assert values["rss-bytes"] == rss_bytes


def test_switches_are_summed_over_threads(processes, sense):
    job = processes.start(
        python(f"""{TOUCH}
def nap():
    [time.sleep(1e-4) for _ in range(500)]; print(); time.sleep(999)
threading.Thread(target=nap).start(); input()""")
    )
    job.stdout.readline()
    assert sense(job.pid).now()["context-switches"] >= 400


def test_without_perf_the_totals_come_from_proc_and_it_says_so(processes, sense, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(event_open, "open_event", refuse)
    offer = probe(["basic"])
    assert "perf_event_paranoid" in offer.absent["perf"] and not offer.events
    job = processes.start(python(f"{TOUCH}\ninput(); burn(0.1); print(); input()"))
    sensor = sense(job.pid, events=offer.events)
    sensor.now()
    proceed(job)
    assert sensor.now()["task-clock"] >= 80


def test_over_the_descriptor_budget_the_totals_come_from_proc(processes, sense, perf_events):
    job = processes.start(
        python(f"""{TOUCH}
[threading.Thread(target=time.sleep, args=[999]).start() for _ in range(20)]
print(); input(); burn(0.1); print(); input()""")
    )
    job.stdout.readline()
    before = len(os.listdir("/proc/self/fd"))
    sensor = sense(job.pid, descriptors=30)
    sensor.now()
    proceed(job)
    assert sensor.now()["task-clock"] >= 80
    assert "over the budget" in sensor.counters.trouble
    assert len(os.listdir("/proc/self/fd")) - before <= 30


def test_thousands_of_threads_and_files_cost_a_bounded_number_of_reads(
    processes, sense, monkeypatch
):
    job = processes.start(
        python("""
import os, resource, threading, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
threading.stack_size(1 << 16)
[threading.Thread(target=time.sleep, args=[999]).start() for _ in range(2000)]
[os.open(f"f{n}", os.O_WRONLY | os.O_CREAT) for n in range(2000)]
print(); input()""")
    )
    job.stdout.readline()
    sensor = sense(job.pid, progress=True)
    sensor.now()
    paths = []
    for name in ("read", "link"):
        real = getattr(proc, name)
        monkeypatch.setattr(proc, name, lambda p, *a, real=real: paths.append(p) or real(p, *a))
    assert sensor.now()["threads"] == 2001
    assert 0 < len(paths) < 4 * tree.THREADS_PER_READING + 20


def test_a_cgroup_is_counted_whoever_joins_it(processes, sense, perf_events, cgroup):
    first, other = (
        processes.start(python(f"{TOUCH}\nprint(); input(); touch(9000); print()")) for _ in "ab"
    )
    first.stdout.readline(), other.stdout.readline()
    (cgroup / "cgroup.procs").write_text(str(first.pid))
    sensor = sense(first.pid, cgroup=cgroup)
    before = sensor.now()["page-faults"]
    if not sensor.counters.by_cgroup:
        pytest.skip("perf cannot count by cgroup here")
    (cgroup / "cgroup.procs").write_text(str(other.pid))
    proceed(other)
    assert 9000 <= sensor.now()["page-faults"] - before < 9500


def test_a_folder_that_perf_does_not_know_means_counting_by_thread(
    processes, sense, perf_events, folder
):
    job = processes.start(["cat"])
    sensor = sense(job.pid, cgroup=folder)
    sensor.now()
    assert not sensor.counters.by_cgroup and sensor.counters.trouble is None
    assert "task-clock" in sensor.counters.read()


class _Hardware(Event):
    """Stands for a hardware event on machines that have none."""

    hardware = True


def test_a_job_counted_by_thread_has_the_cpu_time_of_steps_that_no_scan_saw(
    processes, sense, perf_events, cgroup, monkeypatch
):
    monkeypatch.setattr(counters, "_cpus", lambda _: range(384))
    script = processes.start(["cat"])
    step = processes.start(python(f"{TOUCH}\nprint(); input(); burn(0.3)"))
    step.stdout.readline()
    for process in (script, step):
        (cgroup / "cgroup.procs").write_text(str(process.pid))
    event = _Hardware("instructions", (Code(event_open.SOFTWARE_TYPE, 1),))
    sensor = sense(script.pid, cgroup=cgroup, events=(*perf_events, event))
    before = sensor.now()["task-clock"]
    step.communicate(b"\n")
    assert sensor.now()["task-clock"] - before >= 290
    assert not sensor.counters.by_cgroup and sensor.partial == ("instructions",)


@pytest.mark.parametrize("how", ["not at all", "variable", "lock", "own event"])
def test_a_job_can_keep_the_hardware_counters(processes, sense, perf_events, folder, how):
    event = _Hardware("instructions", (Code(event_open.SOFTWARE_TYPE, 1),))
    (folder / "lock").touch()
    held = (
        [event_open.open_event(event.codes[0], event_open.Target(0))] if how == "own event" else []
    )
    env = os.environ | ({"LASTLAP_WATCH": "software"} if how == "variable" else {})
    job = processes.start(["cat"], env=env, pass_fds=held)
    list(map(os.close, held))
    proceed(job)
    lock = folder / "lock" if how == "lock" else None
    sensor = sense(job.pid, events=(*perf_events, event), counter_lock=lock)
    values = sensor.now()
    assert ("instructions" in sensor.absent) == (how != "not at all")
    assert (values["instructions"] is not None) == (how == "not at all")
    assert values["task-clock"] is not None


def test_an_event_that_never_gets_a_counter_has_a_reason(
    processes, sense, perf_events, monkeypatch
):
    monkeypatch.setattr(event_open, "read_event", lambda _: event_open.Raw(0, 10**9, 0))
    event = _Hardware("instructions", (Code(event_open.SOFTWARE_TYPE, 1),))
    sensor = sense(processes.start(["cat"]).pid, events=(event,))
    assert sensor.now()["instructions"] is None
    assert sensor.counters.coverage() == {"instructions": 0}
    assert "other events" in sensor.absent["instructions"]


def test_a_process_may_have_any_name(processes, sense, folder):
    name = "a) Z 1 (\n-\nx"
    os.symlink("/bin/sh", folder / name)
    job = processes.start(["sh", "-c", "echo; read _"], executable=folder / name)
    job.stdout.readline()
    assert proc.stat(job.pid).comm == name.encode()
    assert sense(job.pid).now()["processes"] == 1


def test_a_job_that_has_already_gone_reads_as_nothing(sense):
    with subprocess.Popen(["true"]) as job:
        pass
    values = sense(job.pid).now()
    assert values["read-bytes"] is None and values["rss-bytes"] is None
