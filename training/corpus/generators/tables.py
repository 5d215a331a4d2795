"""Generates prose, tables and a linear program."""

from typing import BinaryIO

import numpy as np
from numpy.random import Generator

_BATCH = 200_000


def text(file: BinaryIO, rng: Generator, *, size: float, words: int = 50_000) -> None:
    """`size` megabytes of lines, drawn by Zipf's law from a vocabulary of `words`."""
    lengths = rng.integers(2, 12, words)
    spelling = rng.integers(ord("a"), ord("z") + 1, (words, 12), dtype=np.uint8)
    spelling[np.arange(12) >= lengths[:, None]] = 0
    left = int(size * 1e6)
    while left > 0:
        picked = spelling[(words ** rng.random(_BATCH)).astype(np.int64) - 1]
        picked[:, -1] = np.where(rng.random(_BATCH) < 0.1, ord("\n"), ord(" "))
        left -= file.write(picked.tobytes().translate(None, b"\0")[:left])


def integers(file: BinaryIO, rng: Generator, *, size: int, groups: int = 1000) -> None:
    """`size` rows of CSV: one of `groups` keys, and two integers."""
    for start in range(0, size, _BATCH):
        rows = rng.integers(0, (groups, 10**9, 10**4), (min(_BATCH, size - start), 3))
        file.write(b"%d,%d,%d\n" * len(rows) % tuple(rows.ravel().tolist()))


def links(file: BinaryIO, rng: Generator, *, size: int, loop_at: float = 0) -> None:
    """`size` rows of `id,next`, a chain from 0. It loops back after the share `loop_at` of it."""
    chain = np.concatenate([[0], 1 + rng.permutation(size)])
    rows = np.column_stack([chain[:-1], chain[1:]])
    if loop_at:
        rows[int(loop_at * (size - 1)), 1] = 0
    rows = rows[np.argsort(rows[:, 0])]
    file.write(b"%d,%d\n" * size % tuple(rows.ravel().tolist()))


def samples(file: BinaryIO, rng: Generator, *, size: int, noise: float = 0.5) -> None:
    """A NumPy file of `size` rows: 20 features, then a target that depends on them."""
    features = rng.normal(size=(size, 20))
    target = np.sin(features @ rng.normal(size=20) / 3) + features[:, 0] * features[:, 1]
    np.save(file, np.column_stack([features, target + rng.normal(0, noise, size)]))


def packing(file: BinaryIO, rng: Generator, *, size: int, terms: int = 12) -> None:
    """A packing problem in CPLEX LP format: `size` columns, half as many rows of `terms` each."""

    def total(columns: list[int]) -> str:
        weights = rng.integers(1, 100, len(columns))
        return "\n".join(f" + {w} x{c}" for w, c in zip(weights, columns, strict=True))

    lines = ["Maximize", "value:", total(list(range(size))), "Subject To"]
    for row in range(size // 2):
        columns = rng.choice(size, terms, replace=False).tolist()
        lines += [f"r{row}:", total(columns), f" <= {rng.integers(100, 1000)}"]
    lines += ["Bounds", *(f"x{column} <= 10" for column in range(size)), "End\n"]
    file.write("\n".join(lines).encode())
