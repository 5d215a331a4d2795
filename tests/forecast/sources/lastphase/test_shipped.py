"""The shipped bundle must match the code that reads it."""

from dataclasses import replace

import numpy as np
import pytest

from lastlap.core import channels as ch
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.lastphase import LastPhaseModels
from lastlap.forecast.trace import Trace
from tests.shipped import shipped_job


@pytest.fixture(scope="module")
def bundle():
    return load_bundle(shipped_bundle_path())


def test_it_has_every_part_and_needs_no_hardware_counter(bundle):
    assert set(bundle.manifest.parts) == {"combiner", "equations", "lastphase"}
    assert ch.TASK_CLOCK in bundle.events
    assert ch.INSTRUCTIONS not in bundle.events
    assert bundle.version in (bundle.path / "MODEL_CARD.md").read_text()


@pytest.mark.parametrize("app", ["xz", "sqlite", "samtools"])
def test_it_tells_the_end_of_a_run_from_the_controllers_thinned_readings(bundle, app):
    def thinned(job):
        (whole,) = job.parts
        kept = np.r_[0 : len(whole) - 6 : 3, -6:0]
        return replace(job, parts=(Trace(whole.channels, whole.ages_s[kept], whole.values[kept]),))

    answers = LastPhaseModels(bundle).judge(
        [thinned(shipped_job(app, s)) for s in (0.3, 0.6, 0.99)]
    )
    assert [answer.verdict for answer in answers] == ["no", "no", "yes"]


@pytest.mark.parametrize("app", ["xz", "sqlite"])
def test_it_tells_the_end_at_three_times_the_period_of_training(bundle, app):
    def sparser(job):
        (whole,) = job.parts
        kept = np.arange(len(whole))[::-3][::-1]
        part = Trace(whole.channels, whole.ages_s[kept], whole.values[kept])
        return replace(job, parts=(part,), period_s=0.6)

    answers = LastPhaseModels(bundle).judge([sparser(shipped_job(app, s)) for s in (0.6, 0.99)])
    assert [answer.verdict for answer in answers] == ["no", "yes"]


def ten_hour_job(app, share, channels):
    """One busy core, with its past thinned and a window of the last second."""
    ages_s = np.append(np.linspace(0, 0.99, 40) * share * 36_000, share * 36_000 + np.arange(6) / 5)
    columns = {ch.TASK_CLOCK: 1000 * ages_s, ch.RSS_BYTES: 0 * ages_s + 4e10}
    columns |= {ch.PROGRESS: ages_s / 36_000}
    values = np.column_stack([columns[name] for name in channels])
    return Evidence(app=app, parts=(Trace(channels, ages_s, values),))


def test_it_tells_the_end_of_ten_hours_from_progress(bundle):
    jobs = [ten_hour_job("new", s, (ch.TASK_CLOCK, ch.PROGRESS)) for s in (0.3, 0.7, 0.96)]
    assert [answer.verdict for answer in LastPhaseModels(bundle).judge(jobs)] == ["no", "no", "yes"]


def test_it_cannot_say_where_nothing_shows_the_end(bundle):
    (answer,) = LastPhaseModels(bundle).judge(
        [ten_hour_job("new", 0.5, (ch.TASK_CLOCK, ch.RSS_BYTES))]
    )
    assert "show" in answer.reason
