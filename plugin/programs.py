"""Runs a scheduler's commands: never through a shell, and never without a time-out."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from lastlap.core.durations import format_duration
from lastlap.core.errors import UnreachableError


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


class Programs:
    """Runs commands in one environment, and counts the calls."""

    def __init__(self, timeout_s: float, environment: Mapping[str, str]) -> None:
        self.timeout_s = timeout_s
        self.environment = {**environment, "LC_ALL": "C"}
        self.calls = 0

    def run(self, program: str, *arguments: str) -> Reply:
        self.calls += 1
        try:
            done = subprocess.run(
                [program, *arguments],
                env=self.environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self.timeout_s,
                # Ctrl-C on the hook must not cut a change short.
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            waited = format_duration(self.timeout_s)
            raise UnreachableError(f"{program} did not answer within {waited}") from None
        except OSError as error:
            raise UnreachableError(f"cannot run {program}: {error.strerror}") from None
        # Bytes that are not UTF-8 survive, so that others' text can be written back unchanged.
        return Reply(program, done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))

    def output(self, program: str, *arguments: str) -> str:
        """What the command prints, if it succeeds."""
        reply = self.run(program, *arguments)
        if reply.status:
            raise UnreachableError(reply.complaint)
        return reply.out
