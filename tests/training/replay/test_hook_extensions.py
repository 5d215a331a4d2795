import pytest
from msgspec.structs import replace

from lastlap.core.config.hook import BudgetsConfig, ExtendConfig, Rule
from lastlap.core.durations import Cap, Duration
from lastlap.core.forecasts import LEVELS, Forecast
from lastlap.training.replay import scenario
from lastlap.training.replay.hook_extensions import ByForecast
from lastlap.training.replay.overruns import Overrun
from tests.training.replay.jobs import Exactly, job, random_jobs, run

HOUR = 3600
EARLY = {"extend": ExtendConfig(early=True, early_from=Cap("25%"))}
# It sets the partition's maximum far above the others' requests.
LAST = job(10_000 * HOUR, 10, 100 * HOUR, 1, "u9")


TENTH = Exactly(Cap("10%"))


def believing(monkeypatch, length_s):
    """Gives `--extend forecast` a sure belief in each job's length, by its age."""

    class Believing(ByForecast):
        def _forecast(self, task, age_s):
            return Forecast(quantiles_s=(max(length_s(age_s) - age_s, 1),) * len(LEVELS))

    monkeypatch.setitem(scenario.EXTENDERS, "forecast", Believing)


@pytest.mark.parametrize("depth", [0, 2])
@pytest.mark.parametrize(("tables", "rescues", "wait_h"), [({}, 0, 5), (EARLY, 1, 6)])
def test_a_job_gets_its_time_before_a_later_one_is_planned_on_its_cores(
    tables, rescues, wait_h, depth
):
    jobs = [job(0, 10 * HOUR, 10 * HOUR, 4), job(5 * HOUR, 10, 20, 4), LAST]
    figures = run(jobs, tables=tables, extend="oracle", overrun=TENTH, plan_depth=depth)
    assert (figures.rescues, figures.early_jobs) == (rescues, rescues)
    assert figures.max_wait_s == pytest.approx(wait_h * HOUR)


def test_no_time_is_given_early_over_a_planned_start():
    jobs = [job(0, 10 * HOUR, 10 * HOUR, 4), job(HOUR, 10, 20, 4), LAST]
    figures = run(jobs, tables=EARLY, extend="oracle", overrun=TENTH)
    assert (figures.blocked, figures.max_wait_s) == ({"planned start": 1}, 9 * HOUR)


def test_a_short_gap_between_two_planned_starts_is_used():
    first = [job(0, 10 * HOUR, 10 * HOUR, 2), job(1, 5.1 * HOUR, 20 * HOUR, 2)]
    jobs = [*first, job(2, 10, 20, 2), job(5.1 * HOUR + 60, 10, 20, 4), LAST]
    assert run(jobs, tables=EARLY, extend="oracle", overrun=TENTH).early_jobs == 1


def test_time_that_a_job_turns_out_not_to_need_returns_to_its_budget(monkeypatch):
    believing(monkeypatch, lambda age_s: 11 * HOUR)
    jobs = [job(0, 9 * HOUR, 10 * HOUR, 4), job(20 * HOUR, 10 * HOUR, 10 * HOUR, 4), LAST]
    tables = EARLY | {"budgets": BudgetsConfig(user=4.1)}
    figures = run(jobs, tables=tables, extend="forecast", overrun=TENTH)
    assert (figures.early_jobs, figures.needless_early_jobs, figures.rescues) == (2, 1, 1)


@pytest.mark.parametrize(("turns_h", "wasted"), [(5, 0), (9.5, 4)])
def test_a_hopeless_jobs_early_time_is_given_back_unless_it_is_too_late(
    monkeypatch, turns_h, wasted
):
    believing(monkeypatch, lambda age_s: (11 if age_s < turns_h * HOUR else 30) * HOUR)
    jobs = [job(0, 10 * HOUR, 10 * HOUR, 4), LAST]
    figures = run(jobs, tables=EARLY, extend="forecast", overrun=Exactly(Cap("200%")))
    assert (figures.early_jobs, figures.wasted_core_hours) == (1, pytest.approx(wasted, abs=0.01))


@pytest.mark.parametrize(("window_h", "rescues"), [(720, 1), (50, 0)])
def test_a_budget_that_is_a_share_grows_with_recent_use(window_h, rescues):
    jobs = [job(0, 90 * HOUR, 99 * HOUR, 4), job(200 * HOUR, 10 * HOUR, 10 * HOUR, 4), LAST]
    budgets = BudgetsConfig(user="2%", user_floor=0, window=Duration(window_h * HOUR))
    figures = run(jobs, tables=EARLY | {"budgets": budgets}, extend="oracle", overrun=TENTH)
    assert figures.rescues == rescues


@pytest.mark.parametrize("tables", [{}, EARLY])
def test_a_budget_too_small_for_an_array_pays_for_whole_rescues(tables):
    tasks = [job(0, 10 * HOUR, 10 * HOUR, 16, array="7") for _ in range(150)]
    figures = run([*tasks, LAST], 2400, tables, extend="oracle", overrun=TENTH)
    assert (figures.rescues, figures.wasted_core_hours) == (125, 0)


def test_a_short_budget_goes_to_the_job_that_saves_most_for_it():
    class ByLength(Overrun):
        def draw_s(self, request_s, random):
            return 2 * HOUR if request_s == 10 * HOUR else HOUR

    # Both are first looked at in the same moment, the poorer rescue first.
    jobs = [job(0, 10 * HOUR, 10 * HOUR, 1), job(HOUR / 2, 8 * HOUR, 8 * HOUR, 1), LAST]
    tables = EARLY | {"budgets": BudgetsConfig(user=2)}
    assert run(jobs, tables=tables, extend="oracle", overrun=ByLength()).saved_core_hours == 8


def test_a_rule_gives_a_counted_forecast_its_larger_cap():
    jobs, far = [job(0, 10 * HOUR, 10 * HOUR, 4), LAST], Exactly(Cap("60%"))
    tables = EARLY | {"rules": (Rule(max_counted_extension=Cap("100%"), extend="observe"),)}
    rescues = [run(jobs, tables=t, extend="oracle", overrun=far).rescues for t in (EARLY, tables)]
    assert rescues == [0, 1]


def test_chains_are_counted_apart_as_well_as_in():
    jobs = [job(n * 2 * HOUR, HOUR, HOUR, 4, name="md") for n in range(5)]
    figures = run([*jobs, LAST], extend="flat", overrun=TENTH)
    assert (figures.saved_core_hours, figures.chained_saved_core_hours) == (20, 12)
    assert (figures.chained_jobs, figures.chained_core_hours) == (3, 12)


def test_realistic_forecasts_miss_rescues_waste_time_and_extend_jobs_needlessly():
    jobs = [*(replace(each, submit=20 * each.submit) for each in random_jobs(1, 900)), LAST]
    flat, perfect, realistic = (
        run(jobs, tables=EARLY, extend=extend) for extend in ("flat", "oracle", "forecast")
    )
    assert perfect.rescues / 2 < realistic.rescues < perfect.rescues
    assert perfect.wasted_core_hours == 0 < realistic.wasted_core_hours < flat.wasted_core_hours / 3
    assert perfect.needless_early_jobs == 0 < realistic.needless_early_jobs
