"""Runs a scheduler's commands: never through a shell, and never without a time-out."""

import codecs
import contextlib
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from lastlap.core.durations import format_duration
from lastlap.core.errors import UnreachableError

#: What one command may print. A listing of 100,000 jobs takes 60 MB, or 400 MB under PBS.
MAX_OUTPUT_BYTES = 1 << 30
_PIPE_BYTES = 1 << 16
#: How much of a streamed output is kept, for an error message.
_END = 1024


@dataclass(frozen=True)
class Reply:
    """What a command printed, and how it ended."""

    program: str
    status: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        """The last thing that it said, for an error message."""
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return f"{self.program} failed: {lines[-1][:300] if lines else f'status {self.status}'}"


class Subprocesses:
    """Runs commands in one environment, and counts the calls."""

    def __init__(self, timeout_s: float, environment: Mapping[str, str]) -> None:
        self.timeout_s = timeout_s
        self.environment = {**environment, "LC_ALL": "C"}
        self.calls = 0

    def run(self, program: str, *arguments: str) -> Reply:
        pieces: list[str] = []
        reply = self.stream(pieces.append, program, *arguments)
        return replace(reply, out="".join(pieces))

    def stream(self, take: Callable[[str], None], program: str, *arguments: str) -> Reply:
        """Hands over the output as it comes, and replies with only its end.

        The time that `take` spends does not count against the command.
        """
        self.calls += 1
        deadline = time.monotonic() + self.timeout_s
        try:
            process = subprocess.Popen(
                [program, *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                # Ctrl-C on the hook must not cut a change short.
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            raise UnreachableError(f"cannot run {program}: {why}") from None
        with process:
            try:
                out, err, deadline = _printed(process, program, deadline, take)
                status = process.wait(max(deadline - time.monotonic(), 0))
            except (TimeoutError, subprocess.TimeoutExpired):
                waited = format_duration(self.timeout_s)
                raise UnreachableError(f"{program} did not answer within {waited}") from None
            finally:
                # Sites wrap these commands in scripts, and a child left over could act much later.
                if process.returncode is None:
                    with contextlib.suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
        return Reply(program, status, out, err)

    def output(self, program: str, *arguments: str) -> str:
        """What the command prints, if it succeeds."""
        reply = self.run(program, *arguments)
        if reply.status:
            raise UnreachableError(reply.complaint)
        return reply.out


def _printed(
    process: subprocess.Popen[bytes], program: str, deadline: float, take: Callable[[str], None]
) -> tuple[str, str, float]:
    """The end of its output, its errors, and the deadline as `take` has moved it."""
    assert process.stdout and process.stderr
    # Bytes that are not UTF-8 survive, so that others' text can be written back unchanged.
    decoder = codecs.getincrementaldecoder(sys.getfilesystemencoding())("surrogateescape")
    end, err, size = "", bytearray(), 0
    with selectors.DefaultSelector() as selector:
        for pipe in (process.stdout, process.stderr):
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if (wait_s := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            for key, _ in selector.select(wait_s):
                chunk = os.read(key.fd, _PIPE_BYTES)
                if (size := size + len(chunk)) > MAX_OUTPUT_BYTES:
                    raise UnreachableError(f"{program} printed over {MAX_OUTPUT_BYTES >> 20} MiB")
                if not chunk:
                    selector.unregister(key.fileobj)
                if key.fileobj is process.stderr:
                    err += chunk
                elif text := decoder.decode(chunk, final=not chunk):
                    began, end = time.monotonic(), (end + text[-_END:])[-_END:]
                    take(text)
                    deadline += time.monotonic() - began
    return end, os.fsdecode(bytes(err)), deadline
