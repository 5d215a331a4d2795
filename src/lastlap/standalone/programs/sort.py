"""Sorts a file's lines by their words, in pieces that are then merged."""

import heapq
import sys
import tempfile
from contextlib import ExitStack


def _key(line: str) -> list[list[str]]:
    return sorted(sorted(word) for word in line.split())


def main(source: str, target: str) -> None:
    with ExitStack() as stack, open(source) as unsorted, open(target, "w") as merged:
        pieces = []
        while lines := unsorted.readlines(1 << 17):
            piece = stack.enter_context(tempfile.TemporaryFile("w+"))
            piece.writelines(sorted(lines, key=_key))
            piece.seek(0)
            pieces.append(piece)
        merged.writelines(heapq.merge(*pieces, key=_key))


if __name__ == "__main__":
    main(*sys.argv[1:])
