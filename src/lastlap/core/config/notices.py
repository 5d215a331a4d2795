"""The `[notices]` table."""

import re
from typing import Annotated

from msgspec import Meta

from lastlap.core.config.section import Section
from lastlap.core.durations import Duration
from lastlap.core.notices import KINDS


class NoticesConfig(Section, frozen=True, kw_only=True):
    """How owners are told about their jobs. With no way set, notices are only recorded."""

    #: Whether the owners of jobs that are only observed get notices too.
    in_observe: bool = False
    #: Kinds that are only recorded: `"overrun"`, `"hung"`, `"idle-gpus"`, `"extended"` or
    #: `"timeout"`.
    skip: tuple[str, ...] = ()
    #: Whether the latest notice is left in the job's comment.
    comment: bool = False
    #: The mail server, as an Apprise URL.
    mail: str = ""
    #: What follows the `@` in an owner's address.
    mail_domain: str = ""
    #: Apprise URLs, each of which gets every owner's notices.
    webhooks: tuple[str, ...] = ()
    #: A program and its arguments, run on each notice.
    command: tuple[str, ...] = ()
    #: The most messages about one user's jobs in an hour. Further notices go only to comments.
    per_hour: Annotated[int, Meta(ge=1, le=100_000)] = 20
    #: A job has hung once idle or stalled for this long, or for a quarter of its limit if less.
    hung_after: Duration = Duration(1800)

    def __post_init__(self) -> None:
        if unknown := set(self.skip) - KINDS.keys():
            raise ValueError(f"skip: {min(unknown)!r} is not one of {', '.join(KINDS)}")
        if self.mail and not re.match("mailtos?://", self.mail):
            raise ValueError('mail must be a URL such as "mailto://smtp.example.org"')
        if self.mail and not re.fullmatch(r"[A-Za-z0-9.-]+", self.mail_domain):
            raise ValueError('mail needs a mail_domain, such as "example.org"')
        if any(re.match(r"https?://|(?!\w+://|\$)", url) for url in self.webhooks):
            raise ValueError('webhooks must be Apprise URLs, such as "jsons://example.org/path"')
        if any("\0" in word for word in self.command):
            raise ValueError("command cannot hold a null character")
        if self.hung_after <= 0:
            raise ValueError("hung_after must be above zero")
