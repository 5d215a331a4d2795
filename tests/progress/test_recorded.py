"""The cases through the real recorder, and replays of what it keeps."""

import sys

import pytest

from lastlap.core.beliefs import LayerBeliefs, ProgressHistory
from lastlap.core.profile_files import read_profile, write_profile
from lastlap.progress.history import note_change, replay_beliefs
from lastlap.progress.learning import learn_from_run
from lastlap.training.record import record
from tests.progress.looks import CASES, job_with
from tests.progress.test_cases import RIGHT

#: Prints half of a case, and stays until the recorder has opened that output.
HALF = """
import ctypes, os, sys
parts = open(os.environ["CASE"], "rb").read().split(b"\\f")
libc = ctypes.CDLL(None)
reads = libc.inotify_init()
libc.inotify_add_watch(reads, b"/proc/self/fd/1", 1)
os.write(1, b"\\n".join(parts[: int(os.environ["PARTS"])]) + b"\\n")
os.read(reads, 4096)
"""


def recorded(name, folder):
    path = next(CASES.glob(f"{name}*"))
    cwd = path if path.is_dir() else folder
    if path.is_dir():
        path = next(f for f in path.iterdir() if f.name.startswith(("log", "rsl")))
    env = {"CASE": str(path), "PARTS": str(len(RIGHT[name]) // 2)}
    with (folder / f"{name}.out").open("w") as log:
        command = [sys.executable, "-S", "-c", HALF]
        options = {"cwd": cwd, "env": env, "stdout": log, "mica": False, "walltime_s": 60}
        return record(command, app=name, input="", **options)


@pytest.mark.parametrize("name", RIGHT)
def test_a_recorded_case_gives_the_right_share_and_replays_to_it(name, tmp_path):
    profile = read_profile(write_profile(recorded(name, tmp_path), tmp_path))
    [series], right = profile.series, pytest.approx(RIGHT[name][len(RIGHT[name]) // 2 - 1], 1e-5)
    assert series.rows[-1][series.channels.index("progress")] == right
    assert replay_beliefs(profile.progress, [profile.duration_s])[0].share == right


def history_of(total, looks, pairs=None):
    job, changes, live = job_with(command=f"sim {total}"), [], []
    job.learned_pairs = pairs or job.learned_pairs
    for age_s in range(1, looks + 1):
        job.feed_output("log", f"at {age_s}0\n", age_s)
        beliefs = job.beliefs(age_s)
        note_change(changes, LayerBeliefs(age_s, beliefs.reported, beliefs.reader, beliefs.guessed))
        live.append(beliefs.best)
    return ProgressHistory(job.numbers(), tuple(changes)), live


def test_a_replay_with_another_runs_pairs_is_what_would_have_been_believed():
    pairs = learn_from_run(history_of(200, 20)[0].numbers, 20)
    history, first_run = history_of(400, 40)
    assert replay_beliefs(history, range(1, 41)) == first_run == [None] * 40
    replayed = replay_beliefs(history, range(1, 41), pairs)
    assert replayed == history_of(400, 40, pairs)[1]
    assert replayed[9].share == 0.25
    assert replay_beliefs(history_of(400, 10)[0], range(1, 11), pairs) == replayed[:10]


def test_a_replay_can_leave_the_readers_out(tmp_path):
    profile = recorded("s02", tmp_path)
    # A guess lapses if the command is slow to end, so ask about the moment that it was read.
    ages_s = [profile.progress.changes[0].age_s]
    assert replay_beliefs(profile.progress, ages_s)[0].layer == "reader"
    assert replay_beliefs(profile.progress, ages_s, readers=False)[0].layer == "guessed"
