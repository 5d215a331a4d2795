"""The `[controller]` table."""

from pathlib import Path

from lastlap.core.config.section import Section
from lastlap.core.durations import Duration


class ControllerConfig(Section, frozen=True, kw_only=True):
    """Where the controller listens, and what it loads and keeps."""

    #: `HOST:PORT` to bind.
    listen: str = "127.0.0.1:7811"
    #: `HOST:PORT` that the others connect to, where that is not `listen`.
    address: str | None = None
    #: Model bundles; with none, the shipped one.
    bundles: tuple[Path, ...] = ()
    #: How long ended jobs and their decisions are kept.
    retention: Duration = Duration(90 * 86400)
