"""Reads what is new in a job's text outputs, a bounded amount at each look."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lastlap.daemon.node.inspection.files import File, Files, Inode
from lastlap.progress.lines import spans_to_read

FILES_PER_LOOK = 8
#: Files that are still checked for changes after the job has closed them.
_CLOSED_FILES = 8
#: So many of the bytes last read are read again, to tell an appended file from a rewritten one.
_OVERLAP_BYTES = 2048
#: The C and Fortran libraries write to a file in multiples of this.
_BLOCK_BYTES = 4096
#: Some filesystems keep whole seconds.
_MTIME_SLACK_S = 1.0


class Piece(NamedTuple):
    """New text of one file, as `JobProgress.feed_output` takes it."""

    inode: Inode
    text: str
    skipped: int
    rewritten: bool
    written_s: float


@dataclass
class _Position:
    #: Where this job's output begins, and how far it has been read.
    start: int
    end: int
    modified: float = 0.0
    last_bytes: bytes = b""
    binary: bool = False
    in_blocks: bool = False
    read_s: float = -1.0


class OutputText:
    """With `tail_bytes`, only that much of each file's end is ever read."""

    def __init__(self, files: Files, began: float, tail_bytes: int | None = None) -> None:
        self._files, self._began, self._tail_bytes = files, began, tail_bytes
        self._positions: dict[Inode, _Position] = {}

    def pieces(self, age_s: float, streams_only: bool = False) -> Iterator[Piece]:
        files, positions = self._files, self._positions
        closed = [i for i, at in positions.items() if not at.binary and i not in files.writing]
        for inode in sorted(closed, key=lambda i: positions[i].modified)[-_CLOSED_FILES:]:
            files.measure(inode)
        changed = []
        for inode, file in files.outputs.items():
            if file.stream or not streams_only:
                at = positions.get(inode) or positions.setdefault(inode, self._first_position(file))
                if not at.binary and (file.size, file.modified) != (at.end, at.modified):
                    changed.append((inode, file, at))
        changed.sort(key=lambda each: (each[2].read_s, not each[1].stream))
        streams = [each for each in changed if each[1].stream][: FILES_PER_LOOK // 2]
        others = [each for each in changed if each not in streams]
        for inode, file, at in [*streams, *others][:FILES_PER_LOOK]:
            at.read_s = age_s
            yield from self._read(inode, file, at)

    def last_ends(self) -> Iterator[Piece]:
        """Ends the last line of each file, once the job can add no more."""
        for inode, at in self._positions.items():
            if not at.binary and at.last_bytes[-1:] not in (b"", b"\n"):
                yield Piece(inode, "\n", 0, False, at.modified - self._began)

    def seems_buffered(self, age_s: float) -> bool:
        """Text comes in whole blocks, or stdout and stderr have been silent for half the job."""
        writing = self._files.writing
        if any(at.in_blocks and not at.binary for i, at in self._positions.items() if i in writing):
            return True
        written = [file.modified - self._began for file in writing.values() if file.stream]
        return bool(written) and max(written) < age_s / 2

    def _first_position(self, file: File) -> _Position:
        earlier = file.size if file.modified < self._began - _MTIME_SLACK_S else 0
        return _Position(earlier, earlier, file.modified if earlier else 0.0)

    def _read(self, inode: Inode, file: File, at: _Position) -> Iterator[Piece]:
        rewritten = self._is_rewritten(inode, file, at)
        if rewritten:
            at.start, at.end, at.last_bytes = 0, 0, b""
        if grown := file.size - at.end:
            at.in_blocks = grown % _BLOCK_BYTES == 0
        spans = spans_to_read(at.start, at.end, file.size)
        if self._tail_bytes:
            start = max(at.end, file.size - self._tail_bytes)
            spans = [(start, file.size - start)]
        at.modified = file.modified
        for start, count in spans:
            content = self._files.read(inode, start, count)
            skipped, at.end = start - at.end, start + count
            known = content if skipped else at.last_bytes + content
            at.last_bytes = known[-_OVERLAP_BYTES:] if len(content) == count else b""
            if b"\0" in content and not file.stream:
                at.binary = True
                return
            text = content.replace(b"\0", b"").decode(errors="replace")
            yield Piece(inode, text, skipped, rewritten, file.modified - self._began)
            rewritten = False

    def _is_rewritten(self, inode: Inode, file: File, at: _Position) -> bool:
        count = len(at.last_bytes)
        if file.size < at.end:
            return True
        if count and self._files.read(inode, at.end - count, count) != at.last_bytes:
            return True
        # It has changed, though neither in size nor near its end.
        return file.size == at.end > _OVERLAP_BYTES and not file.stream
