"""The shipped bundle must match the code that reads it."""

from dataclasses import replace

import numpy as np
import pytest

from lastlap.core import channels as ch
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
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
