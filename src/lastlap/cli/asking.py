"""Asks the controller questions with the administrator's key."""

import os
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from lastlap.cli.output import warn
from lastlap.cli.wording import span
from lastlap.core.config import Config, load_config
from lastlap.core.keys import load_credentials
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import Message

M = TypeVar("M", bound=Message)

#: A controller that is connected may take this long to list a very large queue.
_ANSWER_S = 20.0
#: With the time to start, this tells of a dead controller within three seconds.
CONNECT_S = 1.8


def load_own_config(path: Path) -> Config:
    """The site's configuration, with the asker's own keys if LASTLAP_KEYS names a folder."""
    config = load_config(path)
    keys = os.environ.get("LASTLAP_KEYS")
    return replace(config, keys=Path(keys)) if keys else config


class Line:
    """A connection, for a command that asks more than once or needs the configuration."""

    def __init__(self, config_path: Path) -> None:
        self.config = load_own_config(config_path)
        credentials = load_credentials(self.config.keys, "admin")
        self._client = Client(self.config.address, credentials, CONNECT_S)

    def ask(self, request: Message, kind: type[M]) -> M:
        return self._client.ask(request, kind, _ANSWER_S)

    def warn_of_silence(self, queue_age_s: float | None) -> None:
        if queue_age_s is None:
            warn("the hook has not reported the queue yet")
        elif queue_age_s > self.config.hook_silent_s:
            warn(f"the hook has not reported the queue for {span(queue_age_s)}")

    def __enter__(self) -> "Line":
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()


def ask(config_path: Path, request: Message, kind: type[M]) -> M:
    with Line(config_path) as line:
        return line.ask(request, kind)
