"""Sorts the files that a job touches into input and output, and measures them.

Nearly all of this may wait on a filesystem, so it runs on the owner's thread.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice

from lastlap.daemon.node.inspection.file_status import FileStatus, cached_status
from lastlap.daemon.node.inspection.owner_view import OwnerView, resolved
from lastlap.daemon.node.procfs import proc

#: Files remembered for one job, inputs and outputs each.
MAX_FILES = 1024
MAX_NAMED = 256
#: A closed file is looked for in this many of the job's mount namespaces, and then in ours.
_MAX_NAMESPACES = 4
#: Positions that add up to less than this share of the input may be those of headers alone.
_HEADER_SHARE = 0.01

_SPECIAL = ("/proc/", "/sys/", "/etc/", "/run/", "/var/spool/", "/var/run/")
_SYSTEM = (*_SPECIAL, "/usr/", "/lib", "/bin/", "/sbin/", "/var/lib/", "/var/cache/")
_SOFTWARE = re.compile(
    r"\.(?:so(?:\.[0-9.]+)?|py[cz]?|jar|sh|pl|pm|R|rdb|jl|ji|mo|SC)$|/slurm_script$"
    r"|/(?:site|dist)-packages/|/lib/python[0-9]|/(?:ompi|pmix|prte|openmpi-sessions)[.-]"
    r"|^/memfd:|^/SYSV|^/dev/(?!shm/)|^/dev/shm/lastlap-"
)
#: Where PBS keeps a job's stdout and stderr while it runs.
_SPOOLED = re.compile(r"/spool/[0-9][^/]*\.(?:OU|ER)$")
_OUTPUT_OPTION = re.compile(r"-o|-O|--?out(?:put|file)?(?:-file)?|of|--?log|[0-9&]?>>?")
_WORDS = re.compile(r"""[0-9&]?>>?|[^\s'"<>|;&(),]+""")

Inode = tuple[int, int]


@dataclass
class File:
    """A regular file, by the path that leads to it in the job's mount namespace."""

    path: str
    size: int
    offset: int = 0
    #: When an output was last written, in epoch seconds.
    modified: float = 0.0
    #: It is some process's stdout or stderr.
    stream: bool = False
    #: The process and the entry of /proc that an output was last seen through.
    holder: tuple[OwnerView, str] | None = None
    #: The folder of an input. Another namespace may have another folder of the same name.
    folder: Inode | None = None
    #: How often an input was seen open at position 0. A mapping counts twice.
    at_start: int = 0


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
        self._namespaces: dict[str, OwnerView] = {}

    def offset(self) -> int | None:
        """None if most of the input may be read by `pread` or `mmap`, which move no position."""
        inputs = self.inputs.values()
        size, offset = sum(file.size for file in inputs), sum(file.offset for file in inputs)
        unmoved = sum(file.size for file in inputs if file.at_start > 1 and not file.offset)
        return None if unmoved > size / 2 and offset < size * _HEADER_SHARE else offset

    def begin_look(self) -> None:
        self._was_writing, self.writing = self.writing, {}
        self._namespaces = {}

    def see_namespace(self, process: OwnerView) -> None:
        if len(self._namespaces) < _MAX_NAMESPACES:
            self._namespaces.setdefault(process.link("ns/mnt"), process)

    def end_look(self) -> None:
        """Takes the last size of each output that has been closed."""
        for inode in self._was_writing.keys() - self.writing.keys():
            self.measure(inode)

    def measure(self, inode: Inode) -> None:
        """Takes the size of an output that is not open."""
        file = self.outputs[inode]
        with self._found(file, inode) as found:
            if found:
                file.size, file.modified = found[1].st_size, found[1].st_mtime

    def read(self, inode: Inode, start: int, count: int) -> bytes:
        """Part of an output."""
        with self._found(self.outputs[inode], inode) as found:
            return read_span(found[0], start, count, inode) if found else b""

    def see_open(self, process: OwnerView, descriptor: int) -> Inode | None:
        """None if it is no file of data: a pipe, a socket, a device or a library."""
        entry = f"fd/{descriptor}"
        path = process.own_path(process.link(entry))
        if not path.startswith("/"):
            self.holds_counters |= path == "anon_inode:[perf_event]"
            return None
        # Shells keep their script on descriptor 255.
        if descriptor == 255 or not self._is_data(path):
            return None
        with process.follow(entry) as handle:
            if not (handle and (status := _regular(handle))):
                return None
        inode = _inode(status)
        if inode in self.outputs and (inode in self._was_writing or inode in self.writing):
            self._output(path, status, descriptor in (1, 2), (process, entry))
            return inode
        words = process.read(f"fdinfo/{descriptor}").split(None, 4)
        if len(words) < 4:
            return inode
        mode = int(words[3], 8) & os.O_ACCMODE
        if mode == os.O_WRONLY or (mode == os.O_RDWR and not self._is_old(status)):
            # Shared memory is how ranks talk, not what they produce.
            if mode == os.O_WRONLY or not path.startswith("/dev/shm/"):
                self._output(path, status, descriptor in (1, 2), (process, entry))
        elif file := self._input(process, path, status):
            _move(file, int(words[1]))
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
            _move(file, position)
        elif file := self.outputs.get(inode):
            growth = max(0, position - file.size)
            file.size += growth
        return growth

    def see_output(self, path: str) -> None:
        if status := _regular(path):
            self._output(path, status, stream=True)

    def see_mapped(self, process: OwnerView) -> None:
        text = os.fsdecode(process.read("maps", proc.MAX_TEXT_BYTES))
        paths = dict.fromkeys(line[line.find("/") :] for line in text.split("\n") if "/" in line)
        with process.follow("root") as root:
            for path in islice(filter(self._is_data, map(process.own_path, paths)), MAX_NAMED):
                if root and (file := self._see_unopened(process, root + path, path)):
                    file.at_start += 2

    def see_named(self, process: OwnerView, arguments: Sequence[str]) -> None:
        folder = process.own_path(process.link("cwd") + "/")
        with process.follow("root") as root, process.follow("cwd") as cwd:
            for word in islice(file_words(arguments[1:]), MAX_NAMED):
                named = os.path.normpath(os.path.join(folder, word))
                if not (root and cwd) or named.startswith(_SPECIAL) or _SOFTWARE.search(named):
                    continue
                path, handle = _locate(root, cwd, folder, word)
                # A file that the user names is input even in a system folder.
                is_input = handle and self._see_unopened(process, handle, path or named)
                if is_input and len(self._named) < MAX_FILES:
                    self._named.add(path or named)
                    self._verdicts.pop(path or named, None)

    def check_inputs(self, most: int) -> None:
        """Moves to the outputs what the job has overwritten: a result left by an earlier run."""
        inputs = list(self.inputs.items())
        start = self._checked if self._checked < len(inputs) else 0
        self._checked = start + most
        for inode, file in inputs[start : start + most]:
            with self._found(file, inode) as found:
                if found and not self._is_old(found[1]):
                    del self.inputs[inode]
                    self._output(file.path, found[1], stream=False)

    @contextmanager
    def _found(self, file: File, inode: Inode) -> Iterator[tuple[str, FileStatus] | None]:
        """A path to the file from here, or to what has replaced an input in the same folder."""
        ways = [(process, "root", file.path) for process in self._namespaces.values()]
        ways = [(*file.holder, ""), *ways] if file.holder else ways
        for process, entry, rest in (*ways, (None, "", file.path)):
            with process.follow(entry) if process else nullcontext("") as base:
                if base is None or not (status := _regular(path := base + rest)):
                    continue
                if _inode(status) == inode or (file.folder and file.folder == _folder(path)):
                    yield path, status
                    return
        yield None

    def _see_unopened(self, process: OwnerView, handle: str, path: str) -> File | None:
        status = _regular(handle)
        if status is None or (status.st_mode & 0o111 and _is_program(handle)):
            return None
        is_readable = os.access(handle, os.R_OK, effective_ids=True)
        return self._input(process, path, status) if is_readable else None

    def _is_data(self, path: str) -> bool:
        verdict = self._verdicts.get(path)
        if verdict is None:
            if len(self._verdicts) >= MAX_FILES:
                self._verdicts.clear()
            foreign = path.startswith(_SYSTEM) or _SOFTWARE.search(path)
            verdict = path in self._named or not foreign or bool(_SPOOLED.search(path))
            self._verdicts[path] = verdict
        return verdict

    def _is_old(self, status: FileStatus) -> bool:
        return status.st_mtime <= self._began

    def _input(self, process: OwnerView, path: str, status: FileStatus) -> File | None:
        inode = _inode(status)
        fits = len(self.inputs) < MAX_FILES and inode not in self.outputs
        if fits and inode not in self.inputs and self._is_old(status):
            file = self.inputs[inode] = File(path, status.st_size)
            with process.follow("root") as root:
                # A file that was opened in another namespace may have a namesake in this one.
                if root and _regular(root + path, inode):
                    file.folder = _folder(root + path)
        return self.inputs.get(inode)

    def _output(
        self,
        path: str,
        status: FileStatus,
        stream: bool,
        holder: tuple[OwnerView, str] | None = None,
    ) -> None:
        inode = _inode(status)
        self.inputs.pop(inode, None)
        if inode in self.outputs or len(self.outputs) < MAX_FILES:
            file = self.writing[inode] = self.outputs.setdefault(inode, File(path, 0))
            file.path, file.size, file.stream = path, status.st_size, file.stream or stream
            file.holder, file.modified = holder, status.st_mtime


def read_named(process: OwnerView, name: str, count: int) -> bytes:
    """The start of the regular file that the process knows by this name."""
    folder = process.own_path(process.link("cwd") + "/")
    with process.follow("root") as root, process.follow("cwd") as cwd:
        if not (root and cwd) or "\0" in name:
            return b""
        path, handle = _locate(root, cwd, folder, name)
        return (
            read_span(handle, 0, count) if handle and not (path or "").startswith(_SPECIAL) else b""
        )


def _locate(root: str, cwd: str, folder: str, name: str) -> tuple[str | None, str | None]:
    """The file's path in the process's namespace, and a path that leads to it from here."""
    path = resolved(root, os.path.join(folder, name))
    # The owner may be unable to walk to the folder that the job was started in.
    return path, root + path if path else f"{cwd}/{name}" if "/" not in name else None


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


def _move(file: File, position: int) -> None:
    file.offset = max(file.offset, min(position, file.size))
    file.at_start += not position


def _inode(status: FileStatus) -> Inode:
    return status.st_dev, status.st_ino


def _folder(path: str) -> Inode | None:
    status = cached_status(os.path.dirname(path))
    return _inode(status) if status else None


def _regular(file: str | int, inode: Inode | None = None) -> FileStatus | None:
    if not (status := cached_status(file)):
        return None
    same = inode in (None, _inode(status))
    return status if same and stat.S_ISREG(status.st_mode) else None


def _is_program(path: str) -> bool:
    return read_span(path, 0, 4).startswith((b"\x7fELF", b"#!"))


def file_words(arguments: Sequence[str]) -> Iterator[str]:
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
