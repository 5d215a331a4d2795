import os
import shutil
import signal
import threading
from pathlib import Path

import pytest

from lastlap.daemon.node.inspection import files, owner_thread, progress
from lastlap.daemon.node.inspection import processes as inspection
from tests.daemon.node.jobs import NOBODY, await_rest, finish, needs_root, proceed, python
from tests.daemon.node.listener import until

WAIT = "print(); input()"
#: Start times and file times are so coarse that a file written at once passes for an older one.
AGE = "import time; time.sleep(0.05)"
COUNT = 'for i in 1 2 3 4; do printf "step $i/8\\r" >&2; echo; read _; done'


def old_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    os.utime(path, (1e9, 1e9))
    return path


def first_reading(processes, sense, command, **options):
    job = processes.start(command, **options)
    job.stdout.readline()
    return sense(job.pid).now()


def progress_of(job, sensor):
    job.stdout.readline()
    for _ in range(3):
        sensor.now()
        proceed(job)
    return sensor.now()["progress"]


def test_input_is_what_is_open_mapped_named_or_on_stdin(processes, sense, folder):
    for name, size in {"open": 1000, "mapped": 2000, "named": 4000, "keyed": 8000}.items():
        old_file(folder / name, size)
    code = """
import ctypes, os, time
os.read(os.open("op" + "en", os.O_RDONLY), 300); os.read(0, 50)
descriptor = os.open("map" + "ped", os.O_RDONLY)
ctypes.CDLL(None).mmap(None, 2000, 1, 1, descriptor, 0); os.close(descriptor)
print(); time.sleep(999)"""
    with old_file(folder / "piped", 16000).open() as stdin:
        command = python(code, "named", f"--data={folder}/keyed", "named")
        values = first_reading(processes, sense, command, stdin=stdin)
    assert (values["input-bytes"], values["input-offset"]) == (31000, 350)


def test_programs_scripts_and_old_results_are_not_input(processes, sense, folder):
    old_file(folder / "result", 5000)
    (folder / "job.py").write_text(WAIT)
    os.utime(folder / "job.py", (1e9, 1e9))
    command = python(WAIT, "job.py", "/bin/sh", "/etc/passwd", "-o", "result")
    assert first_reading(processes, sense, command)["input-bytes"] == 0


@pytest.mark.parametrize("name", ["result", "new"])
def test_a_named_file_that_the_job_overwrites_becomes_output(processes, sense, folder, name):
    old_file(folder / "result", 5000)
    code = f"{AGE}; {WAIT}; open({name!r}[:], 'w').write('x' * 70)"
    code += f"; import os; os.rename({name!r}, 'res' + 'ult')"
    job = processes.start(python(code, "result"))
    job.stdout.readline()
    sensor = sense(job.pid)
    assert sensor.now()["input-bytes"] == 5000
    job.stdin.write(b"\n")
    finish(job)
    values = sensor.now()
    assert (values["input-bytes"], values["output-bytes"]) == (0, 70)


def test_what_the_job_wrote_is_output_even_when_it_reads_it_back(processes, sense):
    code = f"""
{AGE}; file = open("scratch", "w"); {WAIT}
file.write("x" * 900); file.close(); file = open("scratch"); {WAIT}"""
    job = processes.start(python(code))
    job.stdout.readline()
    sensor = sense(job.pid)
    sensor.now()
    proceed(job)
    values = sensor.now()
    assert (values["input-bytes"], values["output-bytes"]) == (0, 900)


@pytest.mark.parametrize("write", ["write(out, bytes(70))", "pwrite(out, bytes(70), 70 * n)"])
def test_offsets_and_sizes_are_current_at_every_reading(processes, sense, folder, write):
    old_file(folder / "data", 9000)
    code = f"""
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
data, out = os.open("data", os.O_RDONLY), os.open("out", os.O_WRONLY | os.O_CREAT)
for n in range(99):
    os.read(data, 100); os.{write}; signal.sigwait([signal.SIGUSR1])"""
    job = processes.start(python(code))
    sensor = sense(job.pid)
    for n in range(1, 30):
        until(lambda n=n: (folder / "out").exists() and (folder / "out").stat().st_size == 70 * n)
        await_rest(job)
        values = sensor.now()
        assert (values["input-offset"], values["output-bytes"]) == (100 * n, 70 * n)
        job.send_signal(signal.SIGUSR1)


@pytest.mark.parametrize(
    ("reading", "offset"),
    [
        ("os.pread(data, 4000, 0)", None),
        ("mapped = mmap.mmap(data, 0, prot=mmap.PROT_READ); mapped[:4000]", None),
        ("os.read(data, 4000)", 4020),
        ("os.close(data)", 20),
    ],
)
def test_an_input_that_is_read_without_a_position_has_no_offset(
    processes, sense, folder, reading, offset
):
    old_file(folder / "data", 9000), old_file(folder / "deck", 20)
    code = "import mmap, os; os.read(os.open('deck', 0), 20); data = os.open('data', 0)"
    job = processes.start(python(f"{code}; {reading}; {WAIT}", "data"))
    job.stdout.readline()
    sensor = sense(job.pid)
    sensor.now()
    values = sensor.now()
    assert (values["input-bytes"], values["input-offset"]) == (9020, offset)


def test_files_opened_together_and_read_in_turn_have_an_offset(processes, sense, folder):
    for name in "abcd":
        old_file(folder / name, 1000)
    job = processes.start(python(f"f = [open(n, 'rb', 0) for n in 'abcd']; f[0].read(500); {WAIT}"))
    job.stdout.readline()
    sensor = sense(job.pid)
    assert [sensor.now()["input-offset"] for _ in range(3)] == [500] * 3


def test_a_job_found_late_has_no_file_gauges_until_each_process_has_had_a_turn(
    processes, sense, folder, monkeypatch
):
    monkeypatch.setattr(inspection, "PROCESSES_PER_LOOK", 1)
    old_file(folder / "a", 100), old_file(folder / "b", 200)
    code = "import os; child = os.fork(); file = open('a' if child else 'b'); print(); input()"
    job = processes.start(python(code))
    job.stdout.readline(), job.stdout.readline()
    sensor = sense(job.pid)
    assert [sensor.now()["input-bytes"] for _ in range(2)] == [None, 300]


def test_a_fifo_and_a_huge_file_block_nothing(processes, sense, folder):
    os.mkfifo(folder / "fifo", 0o777)
    old_file(folder / "huge", 1 << 40).chmod(0o755)
    assert first_reading(processes, sense, python(WAIT, "fifo", "huge"))["input-bytes"] == 1 << 40
    assert files.read_span(str(folder / "fifo"), 0, 10) == b""


@pytest.mark.parametrize(
    ("text", "hint"), [("2.5e6", 2.5e6), ("big", None), ("inf", None), ("nan", None), ("-1", None)]
)
def test_the_size_hint_is_a_positive_number(processes, sense, text, hint):
    env = os.environ | {"LASTLAP_SIZE": text}
    values = first_reading(processes, sense, ["sh", "-c", "echo; read _"], env=env)
    assert values["size-hint"] == hint


@pytest.mark.parametrize("allowed", [True, False])
def test_progress_is_read_only_where_the_site_allows(processes, sense, folder, allowed):
    with (folder / "log").open("w") as log:
        job = processes.start(["sh", "-c", COUNT], stderr=log)
    assert progress_of(job, sense(job.pid, progress=allowed)) == (0.5 if allowed else None)


@pytest.mark.parametrize(("name", "share"), [("7[1].head.ER", 0.5), ("mail", None)])
def test_the_output_that_pbs_spools_is_no_system_file(
    processes, sense, folder, monkeypatch, name, share
):
    monkeypatch.setattr(files, "_SYSTEM", (str(folder),))
    (folder / "spool").mkdir()
    job = processes.start(["sh", "-c", f"exec 2>'{folder}/spool/{name}'; {COUNT}"])
    assert progress_of(job, sense(job.pid, progress=True)) == share


def test_an_older_jobs_progress_still_arrives(processes, sense, monkeypatch):
    monkeypatch.setattr(progress, "YOUNG_S", 0)
    code = f"log = open('log', 'w', 1); {WAIT}\n"
    code += "log.writelines(f'step {n}/8\\n' for n in range(4)); input()"
    job = processes.start(python(code))
    job.stdout.readline()
    sensor = sense(job.pid, progress=True)
    sensor.now()
    job.stdin.write(b"\n")
    until(lambda: sensor.now()["progress"] == 3 / 8)


def test_only_the_end_of_a_very_long_line_is_read(processes, sense, folder, monkeypatch):
    counts = []
    read = files.read_span
    monkeypatch.setattr(files, "read_span", lambda *a: counts.append(a[2]) or read(*a))
    code = "log = open('log', 'w', 1)\nfor n in range(4):\n"
    code += f"  log.write('9' * 3000000 + f'\\n{{n}}0%\\n'); {WAIT}"
    job = processes.start(python(code))
    assert progress_of(job, sense(job.pid, progress=True)) == 0.3
    assert max(counts) == progress.TAIL_BYTES


def test_a_hung_filesystem_costs_the_file_channels_and_no_more(
    processes, sense, folder, monkeypatch
):
    old_file(folder / "data", 100)
    job = processes.start(python(f"file = open('data')\nwhile True: {WAIT}"))
    job.stdout.readline()
    sensor = sense(job.pid)
    before = sensor.now()
    server_back, regular = threading.Event(), files._regular
    monkeypatch.setattr(files, "_regular", lambda *a: server_back.wait() and regular(*a))
    monkeypatch.setattr(owner_thread, "PATIENCE_S", 0.01)
    monkeypatch.setattr(owner_thread, "STALE_S", 0.05)
    try:
        until(lambda: sensor.now()["input-bytes"] is None)
        proceed(job)
        assert sensor.now()["write-calls"] > before["write-calls"]
    finally:
        server_back.set()
    until(lambda: sensor.now()["input-bytes"] == 100)


@needs_root
@pytest.mark.parametrize(("mode", "visible"), [(0o600, False), (0o640, False), (0o644, True)])
def test_root_reads_nothing_that_the_owner_could_not(processes, sense, folder, mode, visible):
    old_file(folder / "secret", 1234).chmod(mode)
    with (folder / "log").open("w") as log:
        os.fchmod(log.fileno(), mode)
        as_nobody = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        job = processes.start(["sh", "-c", COUNT, "-", "secret"], stderr=log, **as_nobody)
    sensor = sense(job.pid, uid=NOBODY, progress=True)
    assert progress_of(job, sensor) == (0.5 if visible else None)
    assert sensor.now()["input-bytes"] == (1234 if visible else 0)
    assert os.geteuid() == 0


@needs_root
def test_root_stops_reading_a_process_that_runs_what_its_owner_cannot_inspect(
    processes, sense, folder
):
    """An unreadable program is as closed as a setuid one, and this one keeps the shell's name."""
    Path(shutil.copy("/bin/sh", folder / "sh")).chmod(0o711)
    hidden = "echo; read _; read _ <&3; echo hidden; read _"
    script = 'exec 3<data; echo; read _; exec ./sh -c "$0"'
    (folder / "data").write_text("one\ntwo\n")
    os.utime(folder / "data", (1e9, 1e9))
    job = processes.start(["sh", "-c", script, hidden], user=NOBODY, group=NOBODY, extra_groups=[])
    job.stdout.readline()
    await_rest(job)
    sensor = sense(job.pid, uid=NOBODY)
    sensor.now(), sensor.now()
    proceed(job), proceed(job)
    values = sensor.now()
    assert (values["write-bytes"], values["input-bytes"], values["input-offset"]) == (1, None, None)


def test_the_busiest_program_names_the_job(processes, sense, folder):
    (folder / "solve.py").write_text(f"sum(range(5_000_000)); {WAIT}")
    job = processes.start(["sh", "-c", f"cat | timeout 999 {python('')[0]} -uS solve.py"])
    job.stdout.readline()
    sensor = sense(job.pid)
    sensor.now()
    assert sensor.findings.app_name[:2] == ("solve.py", True)
