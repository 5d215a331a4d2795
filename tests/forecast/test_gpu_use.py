import pytest

from lastlap.core.channels import GPU_CHANNELS
from lastlap.core.gpus import GpuUse
from lastlap.daemon.controller.forecasts.log import ForecastLog
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.gpu_use import gpu_use
from lastlap.forecast.posterior import Posterior
from tests.forecast.test_posterior import only
from tests.gpus.made_up import with_gpus
from tests.gpus.stand_in import IDLE, MIG, STUCK_COLLECTIVE, TRAINING, Behaviour
from tests.paced import forecast_at, paced, with_channel


def run(*late, length_s=4000, since=0.6, **fields):
    """It trains, and from that share on its GPUs do as `late` says. It reads only at first."""
    profile = paced(length_s, **{"hangs_at": 0.1, "spins": True, "sized": False} | fields)
    return with_gpus(profile, lambda share: late if share >= since else [TRAINING] * len(late))


EARLIER = [run(TRAINING, length_s=length_s) for length_s in (3950, 4000, 4050)]


def test_a_silent_job_whose_gpus_work_is_forecast_like_any_other():
    forecast = forecast_at(run(TRAINING), 0.9, EARLIER, gpus=1)
    assert forecast.remaining_s() == pytest.approx(400, rel=0.5)
    assert (forecast.activity, forecast.gpus.state, forecast.gpus.used) == ("working", "working", 1)
    assert forecast.gpus.busy == pytest.approx(0.96)
    assert forecast.gpus.watts == pytest.approx(310, rel=0.15)


@pytest.mark.parametrize(
    "late",
    [
        [STUCK_COLLECTIVE],
        [STUCK_COLLECTIVE] * 3 + [IDLE],
        [STUCK_COLLECTIVE._replace(limit_watts=-1)],
        [STUCK_COLLECTIVE._replace(swing_watts=1)],
    ],
)
def test_a_stuck_collective_has_hung_and_gets_no_forecast(late):
    forecast = forecast_at(run(*late), 0.9, EARLIER, gpus=len(late))
    assert forecast.gpus.state == "hung" and forecast.resting and not forecast.quantiles_s
    assert 1000 <= forecast.gpus.for_s <= 1200 and "stuck collective" in forecast.doubt


@pytest.mark.parametrize(
    "late",
    [
        pytest.param([Behaviour(percent=100, watts=398)], id="flat at its power limit"),
        pytest.param([Behaviour(percent=100, watts=120, swing_watts=25)], id="small kernels"),
        pytest.param([Behaviour(percent=20, watts=90)], id="starved by its loader"),
        pytest.param([STUCK_COLLECTIVE] * 3 + [TRAINING], id="one rank evaluates"),
    ],
)
def test_gpus_that_work_have_not_hung(late):
    assert forecast_at(run(*late), 0.9, gpus=len(late)).gpus.state == "working"


def test_ranks_that_wait_while_one_loads_saves_or_counts_have_not_hung():
    loading = run(STUCK_COLLECTIVE, hangs_at=None)
    assert forecast_at(loading, 0.9, gpus=1).gpus.state == "working"
    counting = with_channel(run(STUCK_COLLECTIVE), "progress-moved-s", lambda share: 4000 * share)
    assert forecast_at(counting, 0.9, gpus=1).gpus.state == "working"
    distrusted = frozenset({"progress"})
    assert forecast_at(counting, 0.9, gpus=1, distrusted=distrusted).gpus.state == "hung"


@pytest.mark.parametrize(("moved_s", "state"), [(2800, "working"), (500, "hung")])
def test_a_job_that_has_advanced_at_low_flat_power_has_not_hung_between_its_steps(moved_s, state):
    steady = run(STUCK_COLLECTIVE, since=0.1)
    counting = with_channel(steady, "progress-moved-s", lambda share: min(4000 * share, moved_s))
    assert forecast_at(counting, 0.9, gpus=1).gpus.state == state


def test_a_job_that_has_read_at_low_flat_power_has_not_hung_between_its_reads():
    reading = run(STUCK_COLLECTIVE, since=0.1, hangs_at=0.7)
    assert forecast_at(reading, 0.9, gpus=1).gpus.state == "working"


def test_a_job_whose_reading_cannot_be_seen_has_not_stalled_while_its_gpus_pause():
    def unseen(profile):
        downloaded = with_channel(profile, "progress", lambda share: min(20 * share, 1))
        return only(downloaded, "task-clock", "progress", *GPU_CHANNELS)

    loading, earlier = unseen(run(IDLE, since=0.7)), [*map(unseen, EARLIER)]
    assert forecast_at(loading, 0.9, earlier, gpus=1).activity == "working"


def test_logging_does_not_hide_a_hang():
    logging = run(STUCK_COLLECTIVE, hangs_at=None, speed=2000)
    assert forecast_at(logging, 0.9, gpus=1).gpus.state == "hung"


@pytest.mark.parametrize(("since", "state"), [(0, "idle"), (0.5, "idle"), (0.8, "working")])
def test_gpus_are_idle_only_after_a_long_pause(since, state):
    assert forecast_at(run(IDLE, since=since), 0.9, gpus=1).gpus.state == state


def test_a_job_that_never_touches_a_gpu_is_idle_only_if_it_was_given_one():
    assert forecast_at(run(), 0.9).gpus is None
    use = forecast_at(run(), 0.9, gpus=2).gpus
    assert (use.state, use.allocated, use.used, use.for_s) == ("idle", 2, 0, 3600)


def test_a_silent_job_on_a_mig_instance_is_neither_idle_nor_forecast():
    forecast = forecast_at(run(MIG, since=0), 0.9, EARLIER, gpus=1)
    assert forecast.gpus.state == forecast.activity == "unknown" and not forecast.quantiles_s


@pytest.mark.parametrize(
    ("other", "state"), [(STUCK_COLLECTIVE, "hung"), (TRAINING, "working"), (MIG, "unknown")]
)
def test_a_job_has_hung_only_if_it_has_on_every_node(other, state):
    first, second = (Evidence.of(run(late)).whole for late in (STUCK_COLLECTIVE, other))
    use = gpu_use(Evidence(app="train", parts=(first, second.until(3970)), gpus=2))
    assert (use.state, use.used) == (state, 2)


def test_the_controller_keeps_all_of_a_posterior():
    log, use = ForecastLog(), GpuUse(state="idle", for_s=20.0, allocated=1, used=0)
    log.add(Posterior(age_s=30.0, gpus=use, counted=True), 0.0)
    assert (log.last_forecast().gpus, log.last_forecast().counted) == (use, True)
