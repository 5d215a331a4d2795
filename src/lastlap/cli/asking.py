"""Asks the controller a question with the administrator's key."""

from pathlib import Path
from typing import TypeVar

from lastlap.core.config import load_config
from lastlap.core.keys import load_credentials
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import Message

M = TypeVar("M", bound=Message)

#: A controller that is connected may take this long to list a very large queue.
_ANSWER_S = 20.0


def ask(config_path: Path, request: Message, kind: type[M]) -> M:
    config = load_config(config_path)
    with Client(config.address, load_credentials(config.keys, "admin")) as client:
        return client.ask(request, kind, _ANSWER_S)
