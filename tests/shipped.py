"""Jobs cut from the shipped corpus, for asking the shipped bundle about."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from lastlap.core.profile_files import read_profile
from lastlap.forecast.evidence import Evidence

CORPUS = Path(__file__).parents[1] / "training/corpus/profiles"


@cache
def shipped_profile(app):
    return read_profile(min(CORPUS.glob(f"{app}-large-*")))


def shipped_profiles(app):
    """The runs of a step-count program, shortest first."""
    return [read_profile(path) for path in sorted(CORPUS.glob(f"{app}-?-*"))]


@cache
def shipped_job(app, share, name=None):
    """A run of the application's large input, as it was known at that share of its length."""
    profile = shipped_profile(app)
    return replace(Evidence.of(profile).until(share * profile.duration_s), app=name or app)
