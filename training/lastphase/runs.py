"""Prepares a profile for training and scoring: its windows, their labels and their weights."""

import hashlib
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from lastlap.core.channels import PROGRESS, PROGRESS_CHANNELS
from lastlap.core.profiles import Profile
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.lastphase.windows import Bools, Ints, Windows, window_ends, windows_at
from lastlap.forecast.trace import Floats
from lastlap.training.folds import is_negative
from lastlap.training.lastphase.labels import LastPhaseLabel, last_phase
from lastlap.training.lastphase.settings import TrainSettings

#: With fewer windows a last tenth is less than one of them.
LEAST_WINDOWS = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelledRun:
    """One profile at the moments when it can be judged."""

    #: Its description; the readings are in `windows`.
    profile: Profile
    #: Changes with anything in the profile.
    digest: str
    #: `None` for a run that did not complete, which has no natural ending.
    phase: LastPhaseLabel | None
    moments_s: Floats
    #: Whether each moment lies in the last phase.
    labels: Bools
    windows: Windows

    @property
    def app(self) -> str:
        return self.profile.app

    @property
    def trainable(self) -> bool:
        """Whether classifiers are fitted and scored on it."""
        labels = self.labels[self.windows.owners]
        both = labels.any() and not labels.all()
        return bool(both and len(labels) >= LEAST_WINDOWS and not is_negative(self.profile))

    @property
    def weights(self) -> Floats:
        """The share of the run that each moment stands for; thinned profiles are uneven."""
        first_s = self.moments_s[:1] - self.profile.period_s
        spans_s = np.diff(self.moments_s, prepend=first_s)
        return np.asarray(spans_s / spans_s.sum())

    def without_progress(self) -> "LabelledRun":
        if np.isnan(self.windows.column(PROGRESS)).all():
            return self
        kept = tuple(name for name in self.windows.channels if name not in PROGRESS_CHANNELS)
        return replace(self, digest=f"{self.digest} without", windows=self.windows.only(kept))

    def sample(self, most: int) -> Windows:
        """At most about so many of its windows, evenly spread in time."""
        rows = spread(self.moments_s[self.windows.owners], most)
        if len(rows) < len(self.windows):
            # Nodes' windows share a moment; stepping on through them lets each node be seen.
            owners = self.windows.owners
            nodes = np.bincount(owners)[owners[rows]]
            rows = rows + np.arange(len(rows)) % nodes
        return self.windows.take(rows)


def prepare(profile: Profile, settings: TrainSettings) -> LabelledRun:
    evidence = Evidence.of(profile)
    ends_s = [part.ages_s[window_ends(part, profile.period_s)] for part in evidence.parts]
    moments_s = max(ends_s, key=lambda ages_s: ages_s[-1:].tolist())
    # The final reading is of a job that is over, which nobody will ask about.
    moments_s = moments_s[moments_s < max(part.ages_s[-1] for part in evidence.parts)]
    voters = len(evidence.parts) if settings.strategy == "vote" else 1
    most = max(settings.scored_windows // voters, min(settings.scored_windows, 100))
    moments_s = moments_s[spread(moments_s, most)]
    windows = windows_at(evidence, moments_s, settings.strategy)
    windows = windows.take(np.argsort(windows.owners, kind="stable"))
    phase = last_phase(profile, settings.labels) if profile.outcome == "completed" else None
    return LabelledRun(
        profile=msgspec.structs.replace(profile, series=()),
        digest=hashlib.sha256(msgspec.msgpack.encode(profile)).hexdigest()[:24],
        phase=phase,
        moments_s=moments_s,
        labels=moments_s > (phase.start_s if phase else np.inf),
        windows=windows,
    )


def spread(ages_s: Floats, most: int) -> Ints:
    """The places of at most `most` of these rising ages, evenly spread in time."""
    if len(ages_s) <= most:
        return np.arange(len(ages_s))
    return np.unique(ages_s.searchsorted(np.linspace(ages_s[0], ages_s[-1], most)))
