import pytest

from lastlap.core.wire.admin import AskModels
from tests.paced import paced


def run(length_s, app="java"):
    return paced(length_s, sized=False, app=app)


def left_s(site, profile, share, **fields):
    return site.forecast(site.start(profile, share, **fields)).remaining_s()


@pytest.mark.parametrize(
    "task",
    [
        lambda step, n: {"name": f"nf-{step}_({'xyz'[n]})"},
        lambda step, n: {"name": "5f0c1c1e", "step": f"snakemake:{step}"},
    ],
)
def test_steps_are_told_apart_and_a_steps_tasks_are_pooled_whatever_they_run(site, task):
    for n, app in enumerate(("java", "wrapper.sh", "java")):
        site.teach(run(40 + n / 2, app), **task("sort", n))
        site.teach(run(100 + n, app), **task("call", n))
    site.restart()
    while site.dispatcher.history.catch_up(site.now):
        pass
    assert list(site.ask(AskModels()).learned.values()) == [3, 3]
    assert left_s(site, run(40), 0.75, **task("sort", 0)) == pytest.approx(10, abs=3)
    assert left_s(site, run(100), 0.3, **task("call", 0)) == pytest.approx(70, abs=10)
    history = site.dispatcher.history.source
    medians_s = [
        history.distribution(site.new_job(**task(s, 0))).quantile(0.4) for s in ("sort", "call")
    ]
    assert medians_s[0] < 50 < medians_s[1]


def test_a_new_step_goes_by_its_programs_runs_and_not_by_another_users_step(site):
    site.teach(run(40), run(40.5))
    site.teach(run(100), run(101), user="bob", name="nf-sort_(1)")
    assert left_s(site, run(40), 0.75, name="nf-sort_(1)") == pytest.approx(10, abs=3)


def test_an_arrays_finished_tasks_outweigh_the_users_other_runs(site):
    site.teach(*(run(40 + n / 10) for n in range(8)))
    site.teach(run(100), run(101), run(102), array="7")
    assert left_s(site, run(100), 0.3, array="7") == pytest.approx(70, abs=10)
    assert left_s(site, run(100), 0.3, array="8") < 30
