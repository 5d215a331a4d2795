import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.training.replay import summary
from lastlap.training.replay.predictors import PREDICTORS, SCHEDULER_MODELS
from lastlap.training.replay.preemption import PREEMPTORS
from lastlap.training.replay.scenario import EXTENDERS, Scenario, replay
from lastlap.training.replay.workload import workload
from tests.training.replay.jobs import random_jobs, run

scenarios = st.builds(
    Scenario,
    predictor=st.sampled_from(list(PREDICTORS)),
    order=st.sampled_from(["fcfs", "sjbf"]),
    scheduler=st.sampled_from(list(SCHEDULER_MODELS)),
    extend=st.sampled_from(list(EXTENDERS)),
    preempt=st.sampled_from(list(PREEMPTORS)),
    plan_depth=st.sampled_from([0, 1, 4]),
    urgent=st.sampled_from([0, 0.2]),
    seed=st.integers(0, 99),
)


@given(scenarios)
def test_in_any_scenario_every_job_ends_and_every_possible_rescue_is_accounted_for(scenario):
    figures = replay(workload(random_jobs(scenario.seed, 60), 6), scenario)
    assert figures.jobs == 60
    if scenario.extend != "none" and figures.possible_rescues:
        missed = sum(figures.blocked.values())
        assert figures.rescues / figures.possible_rescues + missed == pytest.approx(1)


def test_a_seed_repeats_its_figures_and_another_moves_them():
    first, again, other = (
        run(random_jobs(3, 100), predictor="lastlap", extend="lastlap", seed=seed)
        for seed in (1, 1, 2)
    )
    assert first == again != other


def test_the_summarys_cases_meet_the_same_overruns_and_the_bar_reaches_its_end():
    steps = []
    cases = summary.compare(workload(random_jobs(4, 200), 16), Scenario(), steps.append)
    [possible] = {each.possible_rescues for each in cases.values()}
    rescues = {name: each.rescues for name, each in cases.items()}
    assert rescues["without"] == rescues["backfill_only"] == 0
    assert 0 < rescues["ceiling"] <= rescues["flat_grace"] == possible
    assert cases["ceiling"].wasted_core_hours == 0 < cases["flat_grace"].wasted_core_hours
    assert sum(steps) == 200 * len(cases)
