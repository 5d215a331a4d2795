"""Turns profiles into the rows that equations are fitted on and scored against."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

from lastlap.core.errors import FormatError
from lastlap.core.mica import METRICS, SAMPLE_S, SAMPLED_UNTIL
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.equation.model import DWARFS, UNKNOWN
from lastlap.forecast.sources.equation.sample import SIZE, Sample, sample_of
from lastlap.forecast.trace import Floats
from lastlap.training.beliefs import with_progress
from lastlap.training.folds import is_negative

#: No duration or metric is this large, and the fits would overflow on what is.
_ABSURD = 1e9


@dataclass(frozen=True, eq=False)
class SampledRun:
    """A run that ended by itself, after its sample was taken."""

    profile: Profile
    sample: Sample
    #: Shared by the repeats of one input, which are always held out together.
    case: tuple[str, str]
    #: Its `dwarf` tag, if it has one.
    label: str | None

    @property
    def has_mica(self) -> bool:
        return any(name in self.sample.values for name in METRICS)


def sample_length_s(profiles: Sequence[Profile]) -> float:
    """The sample that the profiles' bursts were taken over, to the half second below."""
    ends_s = [p.mica.get(SAMPLED_UNTIL, 0) for p in profiles if p.outcome == "completed"]
    ends_s = [end_s for end_s in ends_s if 0 < end_s < _ABSURD]
    return max(math.floor(2 * median(ends_s)) / 2, 0.5) if ends_s else SAMPLE_S


def label_of(profile: Profile) -> str | None:
    """Its `dwarf` tag. Refuses a profile that no fit could use."""
    label = profile.tags.get("dwarf")
    if label not in (None, UNKNOWN, *DWARFS):
        raise FormatError(f"{profile.app} has dwarf {label!r}; use one of {', '.join(DWARFS)}")
    for name, value in {"duration_s": profile.duration_s, **profile.mica}.items():
        if abs(value) >= _ABSURD:
            raise FormatError(f"a profile of {profile.app} has an impossible {name}: {value:g}")
    return label


def runs_of(
    profiles: Sequence[Profile], sample_s: float, known: Sequence[Profile] | None = None
) -> list[SampledRun]:
    """Their progress is as it would be read after the `known` runs, or else after each other."""
    runs = []
    for index, profile in enumerate(profiles):
        label = label_of(profile)
        if profile.outcome != "completed" or is_negative(profile):
            continue
        read = with_progress(profile, profiles if known is None else known, caps=False)
        if sample := sample_of(Evidence.of(read), sample_s):
            case = (profile.app, input_of(profile, sample) or f"#{index}")
            runs.append(SampledRun(read, sample, case, label))
    return runs


def input_of(profile: Profile, sample: Sample) -> str:
    """The controller names an input by its files alone, so a hint tells more inputs apart."""
    return f"{profile.input} {sample.values[SIZE]}" if sample.unit == "hint" else profile.input


def column(runs: Sequence[SampledRun], variable: str) -> Floats:
    return np.array([run.sample.values.get(variable, np.nan) for run in runs])


def durations_s(runs: Sequence[SampledRun]) -> Floats:
    return np.array([run.profile.duration_s for run in runs])
