import numpy as np
import pytest

from lastlap.forecast.sources.equation.model import FUNCTIONS, apply
from lastlap.forecast.sources.equation.sample import VARIABLES
from lastlap.training.equation.bee_colony import Colony, Scorer, regress, search
from lastlap.training.equation.selection import SearchSettings, choose


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(1, 20, rows) for name in VARIABLES}, rng


def planted(v):
    return 3 + 0.8 * np.log(v["size"]) - 0.004 * v["page-faults"] ** 2 + np.sqrt(v["working-set"])


PLANTED = {("ln", "size"): 0.8, ("square", "page-faults"): -0.004, ("sqrt", "working-set"): 1}


def test_batched_scores_match_least_squares_even_when_terms_repeat():
    variables, rng = table(40)
    target = planted(variables) + rng.normal(0, 0.3, 40)
    terms, functions = rng.integers(13, size=(50, 11)), rng.integers(5, size=(50, 11))
    scores = Scorer(variables, target).r_squared(terms, functions)
    for score, *form in zip(scores, terms, functions, strict=True):
        pairs = [(FUNCTIONS[f], VARIABLES[t]) for t, f in zip(*form, strict=True)]
        design = np.column_stack([np.ones(40), *(apply(f, n, variables[n]) for f, n in pairs)])
        left = target - design @ np.linalg.lstsq(design, target)[0]
        assert score == pytest.approx(1 - left.var() / target.var(), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_search_recovers_a_planted_equation(seed):
    variables, rng = table(60, seed)
    target = planted(variables)
    formula = regress(search(Scorer(variables, target), 3, Colony(), rng), variables, target, True)
    assert {(t.function, t.variable): t.coefficient for t in formula.terms} == pytest.approx(
        PLANTED
    )
    assert formula.intercept == pytest.approx(3)


def test_scouts_fly_once_sources_run_dry():
    variables, rng = table(60)
    scorer = Scorer(variables, planted(variables))
    search(scorer, 1, Colony(bees=30, iterations=100, searches=1), rng)
    first_sources, employed_and_onlookers = 10, 2 * 10 * 100
    assert first_sources + employed_and_onlookers < scorer.scored <= first_sources + 30 * 100


def test_selection_keeps_the_planted_terms_and_no_others_under_noise():
    variables, rng = table(100)
    seconds = np.exp(planted(variables) + rng.normal(0, 0.02, 100))
    choice = choose(variables, seconds, range(100), 100, SearchSettings(), rng)
    assert {(term.function, term.variable) for term in choice.formula.terms} == set(PLANTED)
    assert choice.variance**0.5 == pytest.approx(0.02, rel=0.3)


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_targets_show_no_skill(seed):
    variables, rng = table(40, seed)
    seconds = rng.permutation(np.exp(planted(variables)))
    choice = choose(variables, seconds, range(40), 40, SearchSettings(), rng)
    assert (choice.skill, choice.formula.terms) == (0, ())


def test_the_papers_way_fits_noise_perfectly_and_its_held_out_skill_says_so():
    variables, rng = table(15)
    seconds = rng.uniform(5, 50, 15)
    choice = choose(variables, seconds, range(15), 15, SearchSettings(as_printed=True), rng)
    fitted = [choice.formula.seconds({n: v[i] for n, v in variables.items()}) for i in range(15)]
    assert 1 - np.var(seconds - fitted) / np.var(seconds) > 0.99
    assert choice.skill < 0
    assert str(choice.formula).startswith("seconds = ")


def test_a_handful_of_inputs_gets_a_power_law_even_if_a_steeper_curve_fits():
    size = np.linspace(1, 2, 6)
    choice = choose({"size": size}, np.exp(size**2), range(6), 6, SearchSettings(), table(0)[1])
    assert [(term.function, term.variable) for term in choice.formula.terms] == [("ln", "size")]


def test_terms_are_capped_by_the_number_of_distinct_inputs():
    variables, rng = table(10)
    repeated = {name: np.tile(values, 6) for name, values in variables.items()}
    choice = choose(
        repeated, np.exp(planted(repeated)), [*range(10)] * 6, 10, SearchSettings(), rng
    )
    assert len(choice.formula.terms) <= 2
