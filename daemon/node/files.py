"""Sorts the files that a job touches into input and output, and measures them.

Nearly all of this may wait on a filesystem, so it runs on the job's survey thread.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from lastlap.daemon.node import proc

#: Files remembered for one job, inputs and outputs each.
MAX_FILES = 1024
MAX_NAMED = 256

_SPECIAL = ("/proc/", "/sys/", "/etc/", "/run/", "/var/spool/", "/var/run/")
_SYSTEM = (*_SPECIAL, "/usr/", "/lib", "/bin/", "/sbin/", "/var/lib/", "/var/cache/")
_SOFTWARE = re.compile(
    r"\.(?:so(?:\.[0-9.]+)?|py[cz]?|jar|sh|pl|pm|R|rdb|jl|ji|mo|SC)$|/slurm_script$"
    r"|/(?:site|dist)-packages/|/lib/python[0-9]|/(?:ompi|pmix|prte|openmpi-sessions)[.-]"
    r"|^/memfd:|^/SYSV|^/dev/(?!shm/)"
)
#: Where PBS keeps a job's stdout and stderr while it runs.
_SPOOLED = re.compile(r"/spool/[0-9][^/]*\.(?:OU|ER)$")
_OUTPUT_OPTION = re.compile(r"-o|-O|--?out(?:put|file)?(?:-file)?|of|--?log|[0-9&]?>>?")
_WORDS = re.compile(r"""[0-9&]?>>?|[^\s'"<>|;&(),]+""")

Inode = tuple[int, int]


@dataclass
class File:
    """A regular file, by a path that leads to it from here."""

    path: str
    size: int
    offset: int = 0
    #: It is some process's stdout or stderr.
    stream: bool = False


class Files:
    """What one job reads and writes."""

    def __init__(self, began: float) -> None:
        self.inputs: dict[Inode, File] = {}
        self.outputs: dict[Inode, File] = {}
        #: The outputs that were open at the last look.
        self.writing: dict[Inode, File] = {}
        self.holds_counters = False
        self._began = began
        self._was_writing: dict[Inode, File] = {}
        self._named: set[str] = set()
        self._verdicts: dict[str, bool] = {}
        self._checked = 0

    def begin_look(self) -> None:
        self._was_writing, self.writing = self.writing, {}

    def end_look(self) -> None:
        """Takes the last size of each output that has been closed."""
        for inode, file in self._was_writing.items():
            if inode not in self.writing and (status := _regular(file.path, inode)):
                file.size = status.st_size

    def see_open(self, pid: int, descriptor: int) -> Inode | None:
        """None if it is no file of data: a pipe, a socket, a device or a library."""
        handle = f"/proc/{pid}/fd/{descriptor}"
        path = proc.link(handle)
        if not path.startswith("/"):
            self.holds_counters |= path == "anon_inode:[perf_event]"
            return None
        # Shells keep their script on descriptor 255.
        if descriptor == 255 or not self._is_data(path) or not (status := _regular(handle)):
            return None
        inode = (status.st_dev, status.st_ino)
        if inode in self.outputs and (inode in self._was_writing or inode in self.writing):
            self._output(path, status, descriptor in (1, 2))
            return inode
        words = proc.read(f"/proc/{pid}/fdinfo/{descriptor}").split(None, 4)
        if len(words) < 4:
            return inode
        mode = int(words[3], 8) & os.O_ACCMODE
        if mode == os.O_WRONLY or (mode == os.O_RDWR and not self._is_old(status)):
            # Shared memory is how ranks talk, not what they produce.
            if mode == os.O_WRONLY or not path.startswith("/dev/shm/"):
                self._output(path, status, descriptor in (1, 2))
        elif file := self._input(path, status):
            file.offset = max(file.offset, min(int(words[1]), file.size))
        return inode

    def see_position(self, pid: int, descriptor: int, inode: Inode) -> int | None:
        """Returns how much the file has grown, or None if the descriptor may lead elsewhere now.

        It reads only /proc, so unlike the rest it cannot hang.
        """
        text = proc.read(f"/proc/{pid}/fdinfo/{descriptor}")
        if b"\nino:\t%d\n" % inode[1] not in text:
            return None
        position, growth = int(text.split(None, 2)[1]), 0
        if file := self.inputs.get(inode):
            file.offset = max(file.offset, min(position, file.size))
        elif file := self.outputs.get(inode):
            growth = max(0, position - file.size)
            file.size += growth
        return growth

    def see_output(self, path: str) -> None:
        if status := _regular(path):
            self._output(path, status, stream=True)

    def see_mapped(self, pid: int) -> None:
        text = os.fsdecode(proc.read(f"/proc/{pid}/maps", proc.MAX_TEXT_BYTES))
        paths = dict.fromkeys(line[line.find("/") :] for line in text.split("\n") if "/" in line)
        for path in islice(filter(self._is_data, paths), MAX_NAMED):
            self._see_unopened(f"/proc/{pid}/root{path}", path)

    def see_named(self, pid: int, arguments: Sequence[str]) -> None:
        folder = proc.link(f"/proc/{pid}/cwd")
        for word in islice(_file_words(arguments[1:]), MAX_NAMED):
            path = os.path.normpath(os.path.join(folder, word))
            if not path.startswith(_SPECIAL) and not _SOFTWARE.search(path):
                base = "root" if word.startswith("/") else "cwd/"
                # A file that the user names is input even in a system folder.
                is_input = self._see_unopened(f"/proc/{pid}/{base}{word}", path)
                if is_input and len(self._named) < MAX_FILES:
                    self._named.add(path)
                    self._verdicts.pop(path, None)

    def check_inputs(self, most: int) -> None:
        """Moves to the outputs what the job has overwritten: a result left by an earlier run."""
        inputs = list(self.inputs.items())
        start = self._checked if self._checked < len(inputs) else 0
        self._checked = start + most
        for inode, file in inputs[start : start + most]:
            if (status := _regular(file.path)) and not self._is_old(status):
                del self.inputs[inode]
                self._output(file.path, status, stream=False)

    def _see_unopened(self, handle: str, path: str) -> bool:
        status = _regular(handle)
        if status is None or (status.st_mode & 0o111 and _is_program(handle)):
            return False
        return os.access(handle, os.R_OK, effective_ids=True) and bool(self._input(path, status))

    def _is_data(self, path: str) -> bool:
        verdict = self._verdicts.get(path)
        if verdict is None:
            if len(self._verdicts) >= MAX_FILES:
                self._verdicts.clear()
            foreign = path.startswith(_SYSTEM) or _SOFTWARE.search(path)
            verdict = path in self._named or not foreign or bool(_SPOOLED.search(path))
            self._verdicts[path] = verdict
        return verdict

    def _is_old(self, status: os.stat_result) -> bool:
        return status.st_mtime <= self._began

    def _input(self, path: str, status: os.stat_result) -> File | None:
        inode = (status.st_dev, status.st_ino)
        fits = len(self.inputs) < MAX_FILES and inode not in self.outputs
        if fits and inode not in self.inputs and self._is_old(status):
            self.inputs[inode] = File(path, status.st_size)
        return self.inputs.get(inode)

    def _output(self, path: str, status: os.stat_result, stream: bool) -> None:
        inode = (status.st_dev, status.st_ino)
        self.inputs.pop(inode, None)
        if inode in self.outputs or len(self.outputs) < MAX_FILES:
            file = self.writing[inode] = self.outputs.setdefault(inode, File(path, 0))
            file.path, file.size, file.stream = path, status.st_size, file.stream or stream


def read_span(path: str, start: int, count: int, inode: Inode | None = None) -> bytes:
    """Reads from a regular file, without ever opening a FIFO or device put in its place."""
    try:
        anchor = os.open(path, os.O_PATH)
    except OSError:
        return b""
    try:
        handle = f"/proc/self/fd/{anchor}"
        if _regular(anchor, inode) is None:
            return b""
        descriptor = os.open(handle, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.pread(descriptor, count, start)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
    finally:
        os.close(anchor)


def _regular(file: str | int, inode: Inode | None = None) -> os.stat_result | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    same = inode in (None, (status.st_dev, status.st_ino))
    return status if same and stat.S_ISREG(status.st_mode) else None


def _is_program(path: str) -> bool:
    return read_span(path, 0, 4).startswith((b"\x7fELF", b"#!"))


def _file_words(arguments: Sequence[str]) -> Iterator[str]:
    """What might name an input: an argument, the value in `key=value`, or a word in a command."""
    previous = ""
    for argument in arguments[: 4 * MAX_NAMED]:
        words = _WORDS.findall(argument[:4096])
        if words != [argument] and len(argument) < 1024 and not _OUTPUT_OPTION.fullmatch(previous):
            yield argument
        for word in words:
            option, _, value = word.rpartition("=")
            if value and value[0] not in "->" and not _OUTPUT_OPTION.fullmatch(option or previous):
                yield value
            previous = word
