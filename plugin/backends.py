"""Opens a cluster's scheduler by name."""

from pathlib import Path

from lastlap.core.config import Config
from lastlap.core.errors import LastlapError
from lastlap.plugin.scheduler import Scheduler


def default_config(scheduler: str) -> Config:
    """For commands that ask the scheduler alone, and so need no configuration."""
    return Config(scheduler=scheduler, state=Path(), keys=Path())  # type: ignore[arg-type]


def open_scheduler(config: Config) -> Scheduler:
    if config.scheduler == "slurm":
        from lastlap.plugin.slurm.adapter import Slurm

        return Slurm(config)
    if config.scheduler == "pbs":
        from lastlap.plugin.pbs.adapter import Pbs

        return Pbs(config)
    raise LastlapError(f"there is no hook for the scheduler {config.scheduler!r}")
