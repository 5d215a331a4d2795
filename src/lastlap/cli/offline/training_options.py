"""The options that `train`, `evaluate lastphase` and `evaluate rescue` share."""

import os
from collections.abc import Callable
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from lastlap.cli.common.options import COUNT, PATH, SHARE, default_option
from lastlap.core.escaping import printable
from lastlap.core.users import own_folder
from lastlap.forecast.sources.lastphase import STRATEGIES
from lastlap.training.lastphase.labels import PAPER_LABELS, LabelSettings
from lastlap.training.lastphase.settings import DEFAULTS, TrainSettings
from lastlap.training.parallel import Runner

#: Each process holds a copy of TensorFlow, about 700 MB.
_MOST_DEFAULT_JOBS = 4
_TRAIN_EXTRA = ("tensorflow", "tf2onnx", "imblearn", "joblib", "xgboost", "matplotlib")


_OPTIONS = (
    default_option(
        "--strategy", click.Choice(STRATEGIES), DEFAULTS.strategy, "For multi-node runs."
    ),
    default_option(
        "--gate", SHARE, DEFAULTS.gate, "The F2 that makes a program predictable.", "F2"
    ),
    default_option(
        "--label-bounds",
        SHARE,
        (PAPER_LABELS.earliest, PAPER_LABELS.latest),
        "The shares of a run between which its last phase begins.",
        "FROM TO",
    ),
    default_option(
        "--label-samples",
        COUNT,
        (PAPER_LABELS.past, PAPER_LABELS.future),
        "Samples compared to find a phase change.",
        "PAST FUTURE",
    ),
    default_option(
        "--label-threshold",
        SHARE,
        PAPER_LABELS.threshold,
        "The share of a run's largest distance that is a phase change.",
        "SHARE",
    ),
    click.option("--leave-one-out", is_flag=True, help="A fold for each group, not three in all."),
    default_option("--steps", COUNT, DEFAULTS.steps, "Training batches for each classifier.", "N"),
    default_option("--seed", click.IntRange(0, 2**31 - 1), DEFAULTS.seed, "Seeds every fit.", "N"),
    click.option("--jobs", type=COUNT, metavar="N", help="Fits at once [default: cores, up to 4]."),
    click.option(
        "--dask", metavar="SCHEDULER", help="Fit on this Dask scheduler: address or file."
    ),
    click.option(
        "--cache",
        type=PATH,
        metavar="DIR",
        help="Where finished fits are kept [default: ~/.cache/lastlap/fits].",
    ),
)


def report(line: str) -> None:
    """Progress goes to stderr, so that stdout holds only the result."""
    click.echo(printable(line), err=True)


def training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options, and hands them to the command as `settings` and `runner`."""

    @wraps(command)
    def gathered(
        *,
        label_bounds: tuple[float, float],
        label_samples: tuple[int, int],
        label_threshold: float,
        leave_one_out: bool,
        jobs: int | None,
        dask: str | None,
        cache: Path | None,
        **given: Any,
    ) -> None:
        if missing := [name for name in _TRAIN_EXTRA if find_spec(name) is None]:
            raise ModuleNotFoundError(name=missing[0])
        labels = LabelSettings(*label_samples, *label_bounds, label_threshold)
        plain = {name: given.pop(name) for name in ("strategy", "gate", "steps", "seed")}
        folds = None if leave_one_out else DEFAULTS.folds
        settings = TrainSettings(labels=labels, folds=folds, **plain)
        jobs = jobs or min(len(os.sched_getaffinity(0)), _MOST_DEFAULT_JOBS)
        cache = cache or own_folder("XDG_CACHE_HOME", ".cache") / "fits"
        runner = Runner(cache=cache, jobs=jobs, dask=dask, report=report)
        command(settings=settings, runner=runner, **given)
        runner.tidy()

    decorated: Callable[..., None] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
