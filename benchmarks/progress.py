"""Measures the CPU time of one look at a job that prints more than is read."""

import random
import statistics
import string
import time
from collections.abc import Callable

from lastlap.progress.job import JobProgress
from lastlap.progress.learning import learn_from_run
from lastlap.progress.lines import PIECE_CHARS
from lastlap.progress.reader_files import load_readers

LOOKS, LOOK_S, JOBS = 40, 30, 8
chance = random.Random(0)


def word() -> str:
    return "".join(chance.choices(string.ascii_lowercase, k=5))


def noise() -> str:
    return f"{chance.random():13.8f}"


WORDS = [f"{word()} {word()}" for _ in range(200)]
#: A header, and the line with a given number.
LOGS: dict[str, tuple[str, Callable[[int], str]]] = {
    "LAMMPS rows": (
        "LAMMPS (2 Aug 2023)\nrun 90000000\nStep Temp Press Volume\n",
        lambda n: f"{n:10} {noise()} {noise()} {noise()}\n",
    ),
    "a training bar": (
        "Total optimization steps = 900000\n",
        lambda n: f"\r{n // 9000:3}%|██▌   | {n}/900000 [00:09<00:30, 2.1it/s, loss={noise()}]",
    ),
    "200 kinds of line": ("", lambda n: f"{WORDS[n % 200]} = {noise()} {noise()} {noise()}\n"),
    "hostile": ("", lambda _: " ".join(f"{word()} 1/9" for _ in range(48)) + "\n"),
}


def main() -> None:
    readers = load_readers()
    for name, (header, line) in LOGS.items():
        job, costs_s, number = JobProgress(readers), [], 0
        for look in range(1, LOOKS + 1):
            text = header * (look == 1)
            while len(text) < PIECE_CHARS:
                text += line(number := number + 1)
            began = time.process_time()
            job.feed_output("log", text, look * LOOK_S, skipped=look > 2)
            job.beliefs(look * LOOK_S)
            costs_s.append(time.process_time() - began)
            if look == 4:
                job.learned_pairs = learn_from_run(job.numbers(), look * LOOK_S)
        cruising_s = statistics.mean(costs_s[4:])
        print(
            f"{name:18} head {sum(costs_s[:2]) * 1e3:4.0f} ms, then {cruising_s * 1e3:5.1f} ms a"
            f" look: {JOBS * cruising_s / LOOK_S:.3%} of a core for {JOBS} jobs"
        )


if __name__ == "__main__":
    main()
