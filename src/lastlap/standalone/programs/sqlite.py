"""Counts a file's words in an SQLite database, waiting for it whenever it is locked."""

import sqlite3
import sys
from contextlib import closing

_COUNT = "INSERT INTO words VALUES (?, 1) ON CONFLICT (word) DO UPDATE SET count = count + 1"


def main(source: str, target: str) -> None:
    with open(source) as text, closing(sqlite3.connect(target, timeout=3600)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("CREATE TABLE IF NOT EXISTS words (word TEXT PRIMARY KEY, count INTEGER)")
        while lines := text.readlines(1 << 16):
            words = [(word,) for line in lines for word in line.split()]
            with db:
                db.executemany(_COUNT, words)


if __name__ == "__main__":
    main(*sys.argv[1:])
