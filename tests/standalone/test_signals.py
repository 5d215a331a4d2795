"""Signals and job control, for both of the commands that run another."""

import fcntl
import os
import shlex
import signal
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest

from lastlap.core.profile_files import profile_paths, read_profile

# Real-time signals queue, so one that is sent twice is printed twice.
PRINTER = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
if sys.argv[1:]:
    os.setpgid(0, 0)
print("ready", flush=True)
while (number := signal.sigwait(signal.valid_signals())) != signal.SIGRTMAX:
    print(int(number), flush=True)
"""


def command_line(name, folder):
    flags = ["--state", folder] if name == "run" else ["-o", folder]
    return list(map(str, [sys.executable, "-m", "lastlap", name, "--walltime=1m", *flags, "--"]))


def started(name, folder, *command, **options):
    line = [*command_line(name, folder), *command]
    return subprocess.Popen(line, stdout=subprocess.PIPE, text=True, process_group=0, **options)


def await_state(pid, state):
    while Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != state:
        time.sleep(0.01)


@pytest.mark.timeout(60)
@pytest.mark.parametrize("own_group", [(), ("yes",)])
def test_each_signal_reaches_the_command_once(tmp_path, own_group):
    process = started("run", tmp_path, sys.executable, "-c", PRINTER, *own_group)
    assert process.stdout.readline() == "ready\n"
    alone = (signal.SIGALRM, signal.SIGXCPU, signal.SIGABRT, signal.SIGPIPE, signal.SIGWINCH)
    sent = [(os.kill, number) for number in alone]
    sent += [(os.killpg, signal.SIGRTMIN), (os.kill, signal.SIGRTMIN + 1)]
    sent += [(os.kill, signal.SIGRTMIN), (os.killpg, signal.SIGTERM)]
    for send, number in sent:
        send(process.pid, number)
        assert process.stdout.readline() == f"{int(number)}\n"
    for _ in range(2):
        os.killpg(process.pid, signal.SIGRTMIN)
    assert [process.stdout.readline() for _ in range(2)] == [f"{int(signal.SIGRTMIN)}\n"] * 2
    process.send_signal(signal.SIGRTMAX)
    assert (process.stdout.read(), process.wait()) == ("", 0)


@pytest.mark.timeout(60)
def test_stopping_and_continuing_run_alone_does_the_same_to_the_command(tmp_path):
    script = "echo $$; read go; exit 7"
    process = started("run", tmp_path, "sh", "-c", script, stdin=subprocess.PIPE)
    command = int(process.stdout.readline())
    process.send_signal(signal.SIGTSTP)
    await_state(command, "T")
    await_state(process.pid, "T")
    process.send_signal(signal.SIGCONT)
    process.communicate("go\n")
    assert process.returncode == 7


@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", ["run", "record"])
def test_ctrl_z_bg_and_fg_in_a_shell_resume_the_command(tmp_path, name):
    ours, theirs = os.openpty()
    shell = subprocess.Popen(
        ["bash", "--norc", "--noediting", "-ib"],
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        env=os.environ | {"HISTFILE": "", "LC_ALL": "C"},
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
    )

    def answer(keys, awaited):
        os.write(ours, keys.encode())
        seen = ""
        while awaited not in seen:
            seen += os.read(ours, 1).decode(errors="replace")
        return seen

    script = "echo re''ady; read word; echo got $word; read word; exit 7"
    try:
        answer(shlex.join([*command_line(name, tmp_path), "sh", "-c", script]) + "\n", "ready")
        answer("\x1a", "Stopped")
        time.sleep(0.6)  # Longer than any wait of lastlap's.
        # It reads the terminal, which stops it again.
        answer("bg\n", "Stopped")
        answer("fg; echo status=$?.\n", "exit 7")
        answer("this\n", "got this")
        answer("that\n", "status=")
        assert answer("", ".") == "7."
    finally:
        os.close(ours)
        os.close(theirs)
        shell.wait()


@pytest.mark.parametrize("number", [signal.SIGALRM, signal.SIGUSR1])
def test_a_signal_that_ends_record_ends_the_command_and_keeps_the_profile(tmp_path, number):
    process = started("record", tmp_path, "sh", "-c", "echo $$; exec sleep 20")
    command = int(process.stdout.readline())
    process.send_signal(number)
    assert (process.wait(), Path(f"/proc/{command}").exists()) == (128 + number, False)
    assert [read_profile(path).outcome for path in profile_paths(tmp_path)] == ["cancelled"]


def test_record_keeps_the_status_whatever_its_parent_left_it(tmp_path):
    def neglect():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.close(1)
        os.dup2(os.open("/dev/full", os.O_WRONLY), 2)

    assert started("record", tmp_path, "sh", "-c", "exit 7", preexec_fn=neglect).wait() == 7
