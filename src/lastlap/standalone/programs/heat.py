"""Simulates heat spreading along a rod, for as many steps as its input says."""

import configparser
import sys

CELLS = 10_000
LOG_EVERY = 20


def advance(rod: list[float]) -> list[float]:
    inner = zip(rod, rod[1:], rod[2:], strict=False)
    return [1.0, *(left / 4 + here / 2 + right / 4 for left, here, right in inner), 0.5]


def main(source: str, target: str) -> None:
    deck = configparser.ConfigParser()
    deck.read(source)
    rod = [0.5] * CELLS
    with open(target, "w", buffering=1) as log:
        for step in range(1, deck.getint("run", "nsteps") + 1):
            rod = advance(rod)
            if step % LOG_EVERY == 0:
                print(f"step {step} heat {sum(rod):.3f}", file=log)


if __name__ == "__main__":
    main(*sys.argv[1:])
