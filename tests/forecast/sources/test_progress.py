import numpy as np
import pytest

from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import combiner_of
from lastlap.training.combiner.augment import scaled
from lastlap.training.held_out import Recording, with_earlier_runs
from lastlap.training.rescue.benchmark import ReplayForecaster
from tests.paced import forecast_at, paced, with_channel
from tests.stepping import stepping

SHIPPED = combiner_of(load_bundle(shipped_bundle_path()))
REPORTED = {"line": "LASTLAP_PROGRESS {done} {total}"}
UNNAMED = {"command": "sim 64 {total}", "line": "at {done}"}
RELAXATION = {"command": "g16", "line": " Step number {done} out of a maximum of {total}"}


def forecast(job, moment_s, earlier=(), cruising=False):
    (run,) = with_earlier_runs([Recording(job, cruising)], [Recording(one) for one in earlier])
    return ReplayForecaster(())(run.using(SHIPPED), moment_s)


def progress(forecast):
    return next(source for source in forecast.sources if source.source == "progress")


def spread(forecast):
    return forecast.remaining_s(0.9) - forecast.remaining_s(0.1)


@pytest.mark.parametrize("program", [{}, UNNAMED, REPORTED])
def test_a_job_far_longer_than_its_earlier_runs_is_not_thought_to_be_ending(program):
    earlier = [stepping(steps, 0.1, **program) for steps in (400, 600, 900)]
    near, far = (forecast(stepping(n, 0.1, **program), 118, earlier) for n in (1600, 3300))
    assert near.remaining_s() == pytest.approx(42, rel=0.1)
    assert far.remaining_s() == pytest.approx(212, rel=0.1)
    assert far.chance_within(32) < 0.1


@pytest.mark.parametrize(("epochs", "left_s"), [(16, 42), (33, 212)])
def test_a_printed_count_outweighs_shorter_runs_that_printed_none(epochs, left_s):
    earlier = [stepping(n, 10, line="working") for n in (3, 5)]
    made = forecast(stepping(epochs, 10, line="Epoch {done}/{total}"), 118, earlier)
    assert made.remaining_s() == pytest.approx(left_s, rel=0.1)
    assert progress(made).weight > 0.85


def test_the_bare_share_of_an_older_node_outweighs_shorter_runs_too():
    earlier = [paced(length_s, sized=False) for length_s in (30, 50)]
    job = with_channel(paced(330, sized=False), "progress", lambda share: int(33 * share) / 33)
    made = forecast_at(job, 0.36, earlier, SHIPPED)
    assert made.remaining_s() == pytest.approx(211, rel=0.15)


def test_it_says_the_step_the_total_and_where_that_came_from():
    header = ":-) GROMACS - gmx mdrun (-:\n   nsteps = {total}\n"
    line = "           Step           Time\n{done:15} {done:14.5f}"
    job = stepping(10_000, 0.25, command="mdrun", header=header, line=line, looks=100)
    says = progress(forecast(job, 1576)).says
    assert says == "step 6,300 of 10,000, from nsteps in the GROMACS log, on course for 41m40s"


def test_start_up_does_not_count_as_slow_steps():
    made = forecast(stepping(100, start_up_s=100), 130)
    assert made.remaining_s() == pytest.approx(70, rel=0.1)


@pytest.mark.parametrize("moment_s", [125, 150, 175])
def test_between_flushes_the_count_is_taken_to_go_on(moment_s):
    made = forecast(stepping(200, flush_every=60, **REPORTED), moment_s)
    assert made.remaining_s() == pytest.approx(200 - moment_s, abs=5)


def test_a_rate_that_has_changed_is_followed():
    job = stepping(200, [2.0] * 40 + [1.0] * 160)
    assert forecast(job, 200).remaining_s() == pytest.approx(40, rel=0.1)


def test_steps_that_grew_dearer_in_earlier_runs_are_expected_to_again():
    def growing(steps):
        return stepping(steps, np.linspace(0.1, 1.9, steps))

    alone, taught = (forecast(growing(400), 100, runs) for runs in ([], map(growing, (150, 250))))
    assert alone.remaining_s() < 0.6 * 300
    assert taught.remaining_s() == pytest.approx(300, rel=0.15)


def test_an_unsteady_count_gives_a_wider_forecast():
    uneven = np.tile(np.repeat([0.5, 1.5], 20), 5)
    steady, unsteady = (forecast(stepping(200, s, **REPORTED), 120) for s in (1.0, uneven))
    assert spread(steady) < 0.4 * steady.remaining_s()
    assert spread(unsteady) > 2 * spread(steady)


def test_lines_that_come_faster_than_looks_are_all_counted():
    earlier = [stepping(n, line="working") for n in (30, 50)]
    made = forecast(stepping(300, line="working"), 60, earlier)
    assert made.remaining_s() == pytest.approx(240, rel=0.05)


def test_a_guess_is_believed_less_than_the_jobs_own_word():
    earlier = [stepping(n, line="working") for n in (30, 50)]
    guess, word = (forecast(stepping(300, **p), 60, earlier) for p in ({}, REPORTED))
    assert 1 - progress(guess).weight > 2 * (1 - progress(word).weight)


def test_work_after_the_last_step_is_allowed_for_once_a_run_has_shown_it():
    job, earlier = stepping(200, after_s=30), [stepping(80, after_s=30)]
    assert forecast(job, 180).remaining_s() == pytest.approx(20, abs=4)
    assert forecast(job, 180, earlier).remaining_s() == pytest.approx(50, abs=5)


def test_a_cap_is_an_upper_bound_until_runs_reach_it():
    job = stepping(100, **RELAXATION)
    first = forecast(job, 40)
    assert first.chance_within(30) > 0.4 and first.chance_within(70) > 0.9
    assert "of at most 100" in progress(first).says
    again = forecast(job, 40, [stepping(steps, **RELAXATION) for steps in (50, 70)])
    assert again.chance_within(30) < 0.1


def test_training_to_a_target_is_expected_to_stop_at_the_epoch_where_its_repeats_did():
    earlier = [stepping(n, s, total=100, **RELAXATION) for n, s in ((40, 1), (41, 2), (39, 1.5))]
    made = forecast(stepping(40, 4, total=100, **RELAXATION), 100, earlier)
    assert made.remaining_s() == pytest.approx(60, rel=0.2) and made.chance_within(25) < 0.1


def test_a_count_that_stopped_long_ago_is_not_extended():
    job = stepping(60, total=100, after_s=40, **REPORTED)
    assert forecast(job, 61).quantiles_s
    made = forecast(job, 80)
    assert not made.quantiles_s and "has not moved for 20s" in progress(made).says


def test_only_the_count_since_the_last_revision_gives_the_rate():
    job = paced(100, sized=False)
    job = with_channel(job, "progress", lambda s: s / 0.2 if s <= 0.2 else (s - 0.2) / 0.8)
    job = with_channel(job, "progress-revision", lambda share: share > 0.2)
    assert forecast_at(job, 0.6).remaining_s() == pytest.approx(40, rel=0.1)


def test_a_cruising_job_of_hours_is_forecast_like_one_of_seconds():
    short = stepping(500, 0.04, start_up_s=2, looks=1100)
    long = scaled(short, 1500)
    assert long.period_s == pytest.approx(30)
    made = forecast(long, 0.7 * long.duration_s, cruising=True)
    assert made.remaining_s() == pytest.approx(0.3 * long.duration_s, rel=0.07)
    brief = forecast(short, 0.7 * short.duration_s, cruising=True)
    assert made.quantiles_s == pytest.approx([1500 * s for s in brief.quantiles_s], rel=0.02)


def test_only_a_count_towards_a_known_total_is_marked_as_counted():
    earlier = [stepping(n, line="working") for n in (30, 50)]
    reported, guessed, learned = (stepping(300, **p) for p in (REPORTED, {}, {"line": "working"}))
    assert forecast(reported, 60, earlier).counted and forecast(learned, 60, earlier).counted
    assert not forecast(guessed, 60, earlier).counted and not forecast(learned, 60).counted
