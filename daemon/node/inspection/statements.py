"""Feeds the progress engine what a job was given: its arguments, and its small text inputs."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice

from lastlap.daemon.node.inspection.files import Files, file_words, read_named, read_span
from lastlap.daemon.node.inspection.owner_view import OwnerView
from lastlap.daemon.node.inspection.working_folder import NewNames, small_inputs
from lastlap.progress.decks import INPUT_CHARS, MAX_INPUTS, STDIN
from lastlap.progress.job import JobProgress

MAX_COMMANDS = 32
#: Files that are tried for one command, and in one working folder.
MAX_TRIED = 32
#: Inputs that nothing names may take only this many of the engine's places.
MAX_UNNAMED = MAX_INPUTS // 2
_MAX_FOLDERS = 4
_MAX_LAUNCHERS = 4
#: The first number for an option stays, so a launcher or a shell waits for the program it starts.
_LAUNCHER_WAIT_S = 1.0


class Statements:
    """One job. Files are read through the newest of its programs, in that one's namespace."""

    def __init__(self, files: Files, began: float) -> None:
        self._files, self._began = files, began
        self._commands: set[int] = set()
        self._programs: dict[int, OwnerView] = {}
        self._launchers: dict[int, OwnerView] = {}
        self._waiting: list[tuple[float, OwnerView, Sequence[str]]] = []
        self._launcher_commands = self._unnamed = 0
        self._fed: set[str] = set()
        self._named_kinds: set[str] = set()
        self._folders: set[str] = set()
        self._new_names = NewNames(began)

    def see_process(self, process: OwnerView, arguments: Sequence[str], is_program: bool) -> None:
        self._programs.pop(process.pid, None)
        (self._programs if is_program else self._launchers)[process.pid] = process
        command = hash(tuple(arguments))
        room = is_program or self._launcher_commands < _MAX_LAUNCHERS
        if room and command not in self._commands and len(self._commands) < MAX_COMMANDS:
            self._commands.add(command)
            self._launcher_commands += not is_program
            self._waiting.append((0.0 if is_program else _LAUNCHER_WAIT_S, process, arguments))

    def feed(self, job: JobProgress, living: Iterable[int], age_s: float) -> None:
        alive = set(living)
        self._programs = {pid: each for pid, each in self._programs.items() if pid in alive}
        self._launchers = {pid: each for pid, each in self._launchers.items() if pid in alive}
        waiting, self._waiting = sorted(self._waiting, key=lambda each: each[0]), []
        for due_s, process, arguments in waiting:
            if age_s < due_s and alive:
                self._waiting.append((due_s, process, arguments))
            else:
                job.feed_arguments(arguments, age_s)
                self._feed_named(job, process, arguments, age_s)
        if newest := self._newest():
            with newest.follow("cwd") as folder:
                if folder:
                    if self._programs:
                        self._feed_unnamed(job, newest, folder, age_s)
                    job.feed_names(self._new_names.find(folder), age_s)

    def fetch(self, name: str, most_bytes: int) -> str | None:
        process = self._newest()
        return _text(read_named(process, name, most_bytes)) if process else None

    def _newest(self) -> OwnerView | None:
        return next(reversed((self._programs or self._launchers).values()), None)

    def _feed_named(
        self, job: JobProgress, process: OwnerView, arguments: Sequence[str], age_s: float
    ) -> None:
        outputs = {os.path.basename(file.path) for file in self._files.writing.values()}
        for name in islice(file_words(arguments[1:]), MAX_TRIED):
            if name not in outputs and (text := _text(read_named(process, name, INPUT_CHARS))):
                job.feed_input(name, text, age_s)
                self._fed.add(os.path.normpath(name))
                self._named_kinds |= {os.path.splitext(name)[1]} - {""}
        with process.follow("fd/0") as stdin:
            if stdin and (text := _text(read_span(stdin, 0, INPUT_CHARS))):
                job.feed_input(STDIN, text, age_s)

    def _feed_unnamed(
        self, job: JobProgress, process: OwnerView, folder: str, age_s: float
    ) -> None:
        path = process.link("cwd")
        if path in self._folders or len(self._folders) >= _MAX_FOLDERS:
            return
        self._folders.add(path)
        outputs = {os.path.basename(file.path) for file in self._files.outputs.values()}
        for name in small_inputs(folder, self._began)[:MAX_TRIED]:
            # Beside a named `small.json`, `large.json` is another run's.
            other = os.path.splitext(name)[1] in self._named_kinds
            known = name in self._fed or os.path.basename(name) in outputs
            if other or known or self._unnamed >= MAX_UNNAMED:
                continue
            if text := _text(read_span(f"{folder}/{name}", 0, INPUT_CHARS)):
                job.feed_input(name, text, age_s)
                self._unnamed += 1


def _text(content: bytes) -> str | None:
    return content.decode(errors="replace") if content and b"\0" not in content else None
