"""Live trials of `lastlap run`: does a real program get the extension that it should?

Each program is taught on three inputs. On other inputs its true length is then measured, and it is
run again under a walltime that it overruns by a chosen share.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

#: The command, and the size of input that takes it a few seconds. Only xz is in the corpus.
PROGRAMS = {
    "xz": ("xz -6 -T1 -kf {}", 5_000_000),
    "gzip": ("gzip -9 -kf {}", 40_000_000),
    "awk": (
        "awk '{{for (i = 1; i <= NF; i++) n[$i $(i+1)]++}} END {{print length(n)}}' {}",
        12_000_000,
    ),
    "sed": (r"sed -E 's/([a-z]+) ([a-z]+)/\2 \1/g' {}", 18_000_000),
    "perl": (
        "perl -e 'my @l = <>; print join q( ), sort map {{ scalar reverse }} split for @l' {}",
        50_000_000,
    ),
}
TEACHING = (0.7, 1.0, 1.4)


def write_text(path: Path, size: int, chance: random.Random) -> None:
    words = [
        "".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(800)
    ]
    lines = [" ".join(chance.choices(words, k=3)) for _ in range(100_000)]
    with path.open("w") as file:
        while file.tell() < size:
            file.writelines(
                f"{a} {b}\n"
                for a, b in zip(*(chance.choices(lines, k=2000) for _ in "ab"), strict=True)
            )
    os.utime(path, (time.time() - 60,) * 2)


def run(command: list[str], walltime_s: float, state: Path) -> dict:
    summary = state.with_suffix(".json")
    flags = ["--walltime", f"{walltime_s:.2f}s", "--state", state, "--summary", summary]
    line = [sys.executable, "-m", "lastlap", "run", *flags, "--no-progress", "--", *command]
    subprocess.run(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    return json.loads(summary.read_text())


def trials(name: str, rounds: int, overruns: list[float], folder: Path) -> None:
    template, size = PROGRAMS[name]
    chance, source = random.Random(name), folder / "input.txt"
    command = shlex.split(template.format(source))
    taught = folder / name
    for factor in TEACHING:
        write_text(source, int(size * factor), chance)
        run(command, 600, taught)
    for turn in range(rounds):
        write_text(source, int(size * chance.uniform(1.5, 2.0)), chance)
        began = time.monotonic()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        length_s = time.monotonic() - began
        for overrun in overruns:
            # Every trial knows the three teaching runs and nothing else.
            state = folder / f"{name}-{turn}-{round(100 * overrun)}"
            subprocess.run(["cp", "-r", taught, state], check=True)
            result = run(command, length_s / (1 + overrun), state)
            asked_s = result["requested_s"]
            print(
                f"{name:5} needs {overrun:+.0%} of {asked_s:4.1f}s: {result['outcome']:9} "
                f"ran {result['elapsed_s'] / asked_s - 1:+.0%}, "
                f"granted {result['granted_s'] / asked_s:.0%}. "
                + "".join(decision["reason"] for decision in result["decisions"][-1:]),
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", choices=PROGRAMS)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--overruns", type=float, nargs="+", default=[0.1, 1.0])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.programs:
            trials(name, options.rounds, options.overruns, Path(folder))


if __name__ == "__main__":
    main()
