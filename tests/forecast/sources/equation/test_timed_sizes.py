"""A job's size with no hint: what it states or has to read, times the time that a unit takes."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from lastlap.core.beliefs import Belief
from lastlap.core.series import Series
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.sources.equation.sample import STATED, STREAMED, sample_of
from lastlap.forecast.thinning import ThinnedTrace
from lastlap.training.equation.evaluation import evaluate
from lastlap.training.equation.fitting import fit_equations
from lastlap.training.equation.selection import DEFAULTS
from tests.shipped import shipped_profiles
from tests.training.equation.synthetic import run

AFTER = 1.2


def simulation(steps, step_s, app="solver", start_s=1.0):
    """Its deck's size says nothing, and a fifth of its time again follows the last step."""
    counted_s = start_s + steps * step_s
    ages_s = np.append(np.arange(0, AFTER * counted_s, 0.2), AFTER * counted_s + 0.1)
    shares = ((ages_s - start_s) / (steps * step_s)).clip(max=1).tolist()
    rows = tuple((900, share if share > 0 else None) for share in shares)
    series = Series("job", ("input-bytes", "progress"), tuple(ages_s.tolist()), rows)
    fields = {"series": (series,), "duration_s": float(ages_s[-1]), "mica": {}, "tags": {}}
    return run("dense", 1, app=app, input=f"{steps} x {step_s}", **fields)


@pytest.fixture(scope="module")
def equations():
    decks = ((100, 0.1), (4000, 0.01), (50, 0.5), (900, 0.1))
    return fit_equations([simulation(*deck, app) for deck in decks for app in ("solver", "mesher")])


@pytest.mark.parametrize("app", ["solver", "new"])
def test_steps_and_their_size_give_the_runtime_with_no_hint(equations, app):
    job = simulation(300, 0.2, app)
    estimate = equations.estimate(Evidence.of(job).until(2.7))
    assert estimate.total_s == pytest.approx(job.duration_s, rel=0.03)
    assert "ln(stated_size)" in estimate.equation
    subject = "solver" if app == "solver" else "jobs that state their steps"
    assert estimate.says.startswith(f"the equation for {subject} gives ")
    assert estimate.count_alone == (app == "new")


def test_a_cap_is_not_taken_for_the_total(equations):
    cap = Belief(0.03, 9, 300, "reader", "nstep", cap=True)
    job = replace(Evidence.of(simulation(300, 0.2)).until(2.7), belief=cap)
    assert "stated_size" not in equations.estimate(job).equation


def test_a_total_that_comes_after_the_sample_is_timed_until_a_tenth_is_done():
    job = Evidence.of(simulation(500, 0.2, start_s=20))
    assert STATED not in sample_of(job.until(10), 2.5).values
    (trace,) = job.parts
    slowed = replace(trace, ages_s=trace.ages_s + 2 * np.maximum(trace.ages_s - 40, 0))
    for parts in (job.until(22).parts, (ThinnedTrace(trace).until(90),), (slowed,)):
        assert sample_of(replace(job, parts=parts), 2.5).values[STATED] == pytest.approx(120)


def test_input_that_is_read_steadily_is_timed_and_input_that_is_not_is_left_out():
    profile = simulation(100, 0.1)
    ages_s = profile.series[0].ages_s
    for bytes_a_second, expected_s in ((50, 20), (0, None)):
        rows = tuple((1000, bytes_a_second * age_s) for age_s in ages_s)
        series = Series("job", ("input-bytes", "input-offset"), ages_s, rows)
        job = Evidence.of(msgspec.structs.replace(profile, series=(series,)))
        assert sample_of(job, 2.5).values.get(STREAMED) == pytest.approx(expected_s)


def test_a_reference_in_every_input_is_allowed_for():
    sizes = range(1010, 1200, 25)
    fitted = fit_equations([run("sparse", size, duration_s=size - 1000.0) for size in sizes])
    assert fitted.estimate(Evidence.of(run("sparse", 1150)).until(2.6)).total_s == pytest.approx(
        150
    )


def test_real_programs_without_a_reader_learn_their_total_from_other_inputs():
    profiles = [one for app in ("ngspice", "xgboost") for one in shipped_profiles(app)]
    result = evaluate(profiles, "input", DEFAULTS)
    assert result["error_total"] < 0.15 < 0.4 < result["baselines"]["size_alone"]["error_total"]
