"""Opens a cluster's scheduler by name."""

from pathlib import Path
from pkgutil import resolve_name

from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.core.schedulers import SCHEDULERS
from lastlap.plugin.scheduler import Scheduler


def default_config(scheduler: str) -> Config:
    """For commands that ask the scheduler alone, and so need no configuration."""
    return Config(scheduler=scheduler, state=Path(), keys=Path())


def open_scheduler(config: Config) -> Scheduler:
    if not (adapter := SCHEDULERS[config.scheduler].adapter):
        raise LastlapError(f"there is no hook for the scheduler {config.scheduler!r}")
    scheduler: Scheduler = resolve_name(adapter)(config)
    return scheduler
