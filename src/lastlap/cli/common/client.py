"""Asks the controller questions with the administrator's key."""

import os
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from lastlap.cli.common.formatting import span
from lastlap.cli.common.output import warn
from lastlap.core.config import Config, load_config, load_contact
from lastlap.core.keys import load_credentials
from lastlap.core.wire.admin import AskJobs, AskStatus, JobRows, Status
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import Message

M = TypeVar("M", bound=Message)

#: A controller that is connected may take this long to list a very large queue.
_ANSWER_S = 20.0
#: With the time to start, this tells of a dead controller within three seconds.
CONNECT_S = 1.8


def load_despite_mistakes(path: Path) -> Config:
    """For what must work in an emergency. Only its keys and addresses can be relied on."""
    config, problem = load_contact(path)
    if problem:
        warn(f"continuing despite this problem: {problem}")
    return config


def load_own_config(path: Path, urgent: bool = False) -> Config:
    """The site's configuration, with the asker's own keys if LASTLAP_KEYS names a folder."""
    config = load_despite_mistakes(path) if urgent else load_config(path)
    keys = os.environ.get("LASTLAP_KEYS")
    return replace(config, keys=Path(keys)) if keys else config


class AdminClient:
    """A connection, for a command that asks more than once or needs the configuration."""

    def __init__(self, config_path: Path, urgent: bool = False) -> None:
        self.config = load_own_config(config_path, urgent)
        credentials = load_credentials(self.config.keys, "admin")
        self._client = Client(self.config.address, credentials, CONNECT_S)

    def ask(self, request: Message, kind: type[M], answer_s: float = _ANSWER_S) -> M:
        return self._client.ask(request, kind, answer_s)

    def jobs(self, request: AskJobs) -> JobRows:
        """All pages as one."""
        pages = [self.ask(request, JobRows)]
        while (after := pages[-1].more_after) is not None:
            pages.append(self.ask(replace(request, after=after), JobRows))
        return replace(
            pages[-1],
            jobs=tuple(row for page in pages for row in page.jobs),
            footings={name: each for page in pages for name, each in page.footings.items()},
        )

    def check_hook(self) -> Status:
        """Warns if what is about to be shown may not be what the hook sees and does."""
        status = self.ask(AskStatus(), Status)
        if status.queue_age_s is None:
            warn("the hook has not reported the queue yet")
        elif status.queue_age_s > self.config.hook_silent_s:
            warn(f"the hook has not reported the queue for {span(status.queue_age_s)}")
        elif status.hook_differs(self.config.digest):
            warn("the hook's settings differ from this host's configuration; was it reloaded?")
        return status

    def __enter__(self) -> "AdminClient":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()


def ask(config_path: Path, request: Message, kind: type[M]) -> M:
    with AdminClient(config_path) as client:
        return client.ask(request, kind)
