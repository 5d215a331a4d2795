import numpy as np
import pytest
from msgspec.structs import replace

from lastlap.core.forecasts import LEVELS
from lastlap.core.jobs import Job
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combine import quantiles_of, remaining_quantiles
from lastlap.forecast.combiner import combiner_of
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.likelihood import PRIOR, Answer, total_time_likelihood
from lastlap.forecast.posterior import combine_answers
from lastlap.forecast.sources.history import History
from lastlap.forecast.sources.inputs import SourceInputs
from lastlap.forecast.trace import Trace
from lastlap.training.combiner.augment import scaled
from tests.paced import SILENT, forecast_at, paced, run_of, with_channel

EARLIER = [paced(10), paced(15), paced(22)]


@pytest.fixture(params=["uncorrected", "shipped"])
def combiner(request):
    return combiner_of(load_bundle(shipped_bundle_path())) if request.param == "shipped" else None


def said(forecast, source):
    return next(testimony for testimony in forecast.sources if testimony.source == source)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_earlier_runs_carry_over_to_a_much_larger_input(combiner, share):
    forecast = forecast_at(paced(100), share, EARLIER, combiner)
    assert forecast.remaining_s() == pytest.approx(100 * (1 - share), abs=6)
    assert forecast.activity == "working"


def test_a_job_at_half_speed_is_given_twice_the_time(combiner):
    forecast = forecast_at(paced(60, speed=5e5), 0.8, EARLIER, combiner)
    assert forecast.remaining_s() == pytest.approx(12, abs=4)


def test_having_read_all_its_input_is_not_the_end_of_a_job_that_then_merges(combiner):
    earlier = [paced(length_s, reads_until=0.4) for length_s in (10, 15, 22)]
    forecast = forecast_at(paced(40, reads_until=0.4), 0.5, earlier, combiner)
    assert forecast.remaining_s() == pytest.approx(20, rel=0.25)


def test_the_shape_of_a_run_places_a_job_whose_size_is_unknown(combiner):
    earlier = [paced(length_s, reads_until=0.4, sized=False) for length_s in (10, 15, 22)]
    forecast = forecast_at(paced(80, reads_until=0.4, sized=False), 0.6, earlier, combiner)
    assert forecast.remaining_s() == pytest.approx(32, rel=0.3)


def test_a_job_of_days_gets_the_forecast_of_a_job_of_seconds(combiner):
    short = forecast_at(paced(40), 0.7, EARLIER, combiner)
    earlier = [scaled(profile, 1e4) for profile in EARLIER]
    long = forecast_at(scaled(paced(40), 1e4), 0.7, earlier, combiner)
    assert np.array(long.quantiles_s) / 1e4 == pytest.approx(short.quantiles_s, rel=0.01)


def test_what_happens_later_changes_no_forecast(combiner):
    healthy = forecast_at(paced(40), 0.6, EARLIER, combiner)
    assert forecast_at(paced(40, hangs_at=0.61), 0.6, EARLIER, combiner) == healthy


def test_an_unknown_program_with_nothing_to_go_by_has_no_forecast():
    forecast = forecast_at(paced(40, sized=False), 0.9)
    assert forecast.quantiles_s == ()
    assert "fewer than two runs of packer" in forecast.doubt
    assert not any(testimony.answered for testimony in forecast.sources)


def test_an_unknown_program_is_forecast_from_its_advancing_offset(combiner):
    assert forecast_at(paced(40), 0.75, (), combiner).remaining_s() == pytest.approx(10, rel=0.4)


def test_an_offset_that_jumps_to_the_end_is_not_progress():
    forecast = forecast_at(paced(40, reads_until=0.01), 0.5)
    assert forecast.quantiles_s == ()
    assert "jumped" in forecast.doubt


def test_printed_progress_forecasts_an_unknown_program(combiner):
    job = with_channel(paced(40, sized=False), "progress", lambda share: share)
    forecast = forecast_at(job, 0.75, (), combiner)
    assert forecast.remaining_s() == pytest.approx(10, rel=0.3)
    assert said(forecast, "progress").weight == 1


def test_progress_that_has_barely_begun_tells_a_long_job_from_the_earlier_short_ones():
    def printing(length_s):
        return with_channel(paced(length_s, sized=False), "progress", lambda share: share)

    combiner = combiner_of(load_bundle(shipped_bundle_path()))
    job = with_channel(paced(25, sized=False), "progress", lambda share: share / 100)
    assert forecast_at(job, 0.8, (), combiner).remaining_s() > 500
    assert forecast_at(job, 0.8, [printing(24), printing(26)], combiner).remaining_s() > 100


def test_a_bar_that_restarts_each_epoch_is_not_progress():
    job = with_channel(paced(40, sized=False), "progress", lambda share: share * 4 % 1)
    forecast = forecast_at(job, 0.49)
    assert forecast.quantiles_s == ()
    assert "started again" in said(forecast, "progress").says


def test_a_distrusted_source_is_shown_but_counts_for_nothing():
    job = with_channel(paced(40), "progress", lambda share: min(3 * share, 0.99))
    forecast = forecast_at(job, 0.5, EARLIER, distrusted=frozenset({"progress"}))
    assert forecast.quantiles_s == pytest.approx(forecast_at(paced(40), 0.5, EARLIER).quantiles_s)
    assert said(forecast, "progress").weight == 0
    assert "ignored" in said(forecast, "progress").says


@pytest.mark.parametrize("spins", [False, True])
def test_a_known_program_that_hangs_is_stalled(spins):
    job = paced(40, hangs_at=0.7, spins=spins)
    assert forecast_at(job, 0.72, EARLIER).activity == "working"
    assert forecast_at(job, 0.9, EARLIER).activity == "stalled"


def test_an_unknown_program_may_compute_in_silence_but_not_rest():
    assert forecast_at(paced(40, hangs_at=0.3, spins=True), 0.9).activity == "working"
    assert forecast_at(paced(40, hangs_at=0.3), 0.9).activity == "idle"


def test_a_pause_that_every_earlier_run_made_is_not_a_stall():
    earlier = [paced(length_s, hangs_at=0.6) for length_s in (10, 15)]
    assert forecast_at(paced(40, hangs_at=0.6), 0.9, earlier).activity == "working"


def test_a_distrusted_bar_does_not_make_a_hung_job_a_working_one():
    job = with_channel(paced(40, hangs_at=0.6), "progress", lambda share: share)
    assert forecast_at(job, 0.9, EARLIER).activity == "working"
    assert forecast_at(job, 0.9, EARLIER, distrusted=frozenset({"progress"})).activity == "stalled"


def test_a_distrusted_bar_does_not_make_a_quiet_stretch_that_all_runs_have_a_stall():
    job, *earlier = (
        with_channel(paced(length_s, hangs_at=0.3, spins=True), "progress", lambda share: share)
        for length_s in (40, 10, 15)
    )
    assert forecast_at(job, 0.9, earlier, distrusted=frozenset({"progress"})).activity == "working"


def only(profile, *names):
    trace = Trace.of(profile.series[0])
    narrow = Trace(names, trace.ages_s, np.column_stack([trace.column(name) for name in names]))
    return replace(profile, series=(narrow.series("job"),))


def test_a_gpu_job_whose_io_is_not_measured_has_no_forecast():
    job = only(paced(20), "task-clock")
    earlier = [only(paced(length_s), "task-clock") for length_s in (19.8, 20, 20.2)]
    assert forecast_at(job, 0.8, earlier).quantiles_s
    assert "GPUs" in forecast_at(job, 0.8, earlier, gpus=1).doubt


def test_runs_with_no_counter_in_common_with_the_job_give_no_forecast():
    earlier = [only(profile, "write-bytes") for profile in EARLIER]
    assert forecast_at(only(paced(20), "task-clock"), 0.8, earlier).quantiles_s == ()


def test_a_gpu_job_is_forecast_only_while_its_io_advances():
    earlier = [paced(length_s, hangs_at=0.3, spins=True) for length_s in (10, 15)]
    spinning = paced(40, hangs_at=0.3, spins=True)
    assert forecast_at(spinning, 0.9, earlier).quantiles_s
    assert "GPUs" in forecast_at(spinning, 0.9, earlier, gpus=1).doubt
    assert forecast_at(paced(40), 0.9, EARLIER, gpus=1).quantiles_s


@pytest.mark.parametrize(("state", "forecast"), [("completed", True), ("timeout", False)])
def test_history_alone_suffices_only_where_it_has_seen_such_jobs_finish(state, forecast):
    history = History()
    asked = {"id": "1", "raw_id": "1", "user": "u", "requested_s": 50.0, "limit_s": 50.0}
    for ran_s in (38, 40, 41, 42, 39, 43) if state == "completed" else (50,) * 6:
        history.observe(Job(state=state, elapsed_s=ran_s, **asked))
    runtimes = history.distribution(Job(state="running", **asked), natural=True)
    made = forecast_at(paced(40, sized=False), 0.8, history=runtimes, requested_s=50.0)
    assert bool(made.quantiles_s) == forecast


def test_a_job_that_outlives_its_forecast_is_not_given_negative_time():
    quantiles_s = remaining_quantiles(PRIOR, 100.0, 5000.0)
    assert quantiles_s[0] > 0
    assert list(quantiles_s) == sorted(quantiles_s)


@pytest.mark.parametrize("totals_s", [(60, 70), (60, 70, 80), (105, 130), (150, 160)])
def test_the_pooled_answer_lies_within_its_sources(totals_s):
    inputs = SourceInputs(evidence=Evidence.of(paced(100)), runs=[], history=SILENT)
    answers = {
        name: Answer((total_time_likelihood(name, 100, total_s, 0.3),), "")
        for name, total_s in zip(("pace", "equation", "history"), totals_s, strict=False)
    }
    (posterior,) = combine_answers([(inputs, answers)], None)
    each = np.array([*posterior.by_source.values()])
    pooled = np.array(posterior.quantiles)
    assert (pooled > each.min(axis=0) - 1e-6).all() and (pooled < each.max(axis=0) + 1e-6).all()


def test_the_quantiles_that_are_scored_are_those_of_the_forecast():
    beliefs = np.random.default_rng(0).dirichlet(np.full(len(PRIOR), 0.05), 50) + 1e-12
    places = [LEVELS.index(level) for level in (0.1, 0.5, 0.9)]
    wanted = [np.take(remaining_quantiles(one, 70.0, 0.0), places) for one in beliefs]
    np.testing.assert_allclose(quantiles_of(beliefs, [70.0] * 50), wanted)


def test_a_forecast_does_not_depend_on_the_other_jobs_of_its_batch(combiner):
    printing = with_channel(paced(30), "progress", lambda share: share)
    unknown = paced(30, sized=False)
    jobs = [
        SourceInputs(
            evidence=Evidence.of(profile).until(age_s),
            runs=[*map(run_of, earlier)],
            history=SILENT,
            distrusted=frozenset(distrusted),
        )
        for profile, age_s in ((paced(40), 12), (unknown, 20), (printing, 25))
        for earlier in (EARLIER, (), EARLIER[:2])
        for distrusted in ((), ("pace",), ("pace", "progress"))
    ]
    forecaster = Forecaster(combiner=combiner)
    together = forecaster.assess(jobs)
    assert {(bool(one.doubt), len(one.by_source)) for one in together} >= {(1, 0), (1, 1), (0, 2)}
    for job, one in zip(jobs, together, strict=True):
        (alone,) = forecaster.assess([job])
        assert (one.doubt, [*one.by_source]) == (alone.doubt, [*alone.by_source])
        for found, wanted in (
            (one.forecast().quantiles_s, alone.forecast().quantiles_s),
            (one.quantiles or (), alone.quantiles or ()),
            ([*one.by_source.values()], [*alone.by_source.values()]),
            ([s.weight for s in one.sources], [s.weight for s in alone.sources]),
        ):
            np.testing.assert_allclose(found, wanted, rtol=1e-4)
