"""The Artificial Bee Colony that searches for an equation's form.

A food source is an array of terms (which variables) and one of functions. The paper's third array,
of operations, holds the signs of the coefficients, so the regression fills it in at its best.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lastlap.forecast.sources.equation.model import FUNCTIONS, Formula, Function, Term, apply
from lastlap.forecast.trace import Floats

Integers = NDArray[np.int64]
Form = Sequence[tuple[Function, str]]

#: Keeps the factorisation going when terms repeat, or are collinear like ln and log10.
_RIDGE = 1e-10


@dataclass(frozen=True, kw_only=True)
class Colony:
    #: A third each are employed bees, onlookers and scouts. Scouts fly when a source is arid.
    bees: int = 120
    iterations: int = 40
    searches: int = 5


class Scorer:
    """Gives the R² of many forms at once, from one Gram matrix and batched Cholesky factors."""

    def __init__(self, variables: Mapping[str, Floats], target: Floats) -> None:
        self.names = list(variables)
        #: How many forms it has scored.
        self.scored = 0
        columns = [apply(f, name, variables[name]) for name in self.names for f in FUNCTIONS]
        table = _standardised(np.column_stack([*columns, target]))[0]
        self._width = table.shape[1]
        self._gram = (table.T @ table).ravel()

    def r_squared(self, terms: Integers, functions: Integers) -> Floats:
        self.scored += len(terms)
        count, size = terms.shape
        chosen = np.full((size + 1, count), self._width - 1)
        chosen[:-1] = (terms * len(FUNCTIONS) + functions).T
        # LAPACK would factor the small blocks one by one; here each step serves every form.
        factor = np.empty((size, size + 1, count))
        for j in range(size):
            column = self._gram.take(chosen[j:] + chosen[j] * self._width)
            if j:
                column -= np.einsum("trf,tf->rf", factor[:j, j:], factor[:j, j])
            factor[j, j:] = column / np.sqrt(np.abs(column[0]) + _RIDGE)
        return np.asarray(np.square(factor[:, -1]).sum(axis=0))


class _Hive:
    """One search: a food source for each employed bee, and the best form met so far."""

    def __init__(self, scorer: Scorer, sources: int, size: int, rng: np.random.Generator) -> None:
        self._scorer, self._rng = scorer, rng
        self._terms = np.zeros((sources, size), dtype=np.int64)
        self._functions = np.zeros_like(self._terms)
        self._nectar = np.zeros(sources)
        self._failures = np.zeros(sources, dtype=np.int64)
        #: A source is dropped after about as many failed visits as it has neighbours.
        self._patience = size * (len(scorer.names) + len(FUNCTIONS))
        self.best: tuple[float, Form] = (-np.inf, ())
        self._scout(np.arange(sources))

    def iterate(self) -> None:
        sources = len(self._nectar)
        self._visit(np.arange(sources))
        # Onlookers choose by rank: R² values crowd so near one that shares of it would be even.
        ranks = (sources * np.sqrt(self._rng.random(sources))).astype(np.int64)
        self._visit(np.argsort(self._nectar)[ranks])
        top = int(self._nectar.argmax())
        if self._nectar[top] > self.best[0]:
            pairs = zip(self._functions[top], self._terms[top], strict=True)
            form = [(FUNCTIONS[function], self._scorer.names[term]) for function, term in pairs]
            self.best = (float(self._nectar[top]), form)
        if len(arid := np.flatnonzero(self._failures > self._patience)):
            self._scout(arid)

    def _visit(self, sources: Integers) -> None:
        """Each bee changes one place of its source: its function, or its variable as well."""
        rng, bees = self._rng, np.arange(len(sources))
        terms, functions = self._terms[sources], self._functions[sources]
        place = rng.integers(terms.shape[1], size=len(bees))
        # As in Karaboga's colony, some moves are towards another source.
        partner = rng.integers(len(self._nectar), size=len(bees))
        move = rng.random(len(bees))
        borrows, keeps = move < 0.25, move > 0.75
        term = rng.integers(len(self._scorer.names), size=len(bees))
        term = np.where(keeps, terms[bees, place], term)
        function = rng.integers(len(FUNCTIONS), size=len(bees))
        terms[bees, place] = np.where(borrows, self._terms[partner, place], term)
        functions[bees, place] = np.where(borrows, self._functions[partner, place], function)
        nectar = self._scorer.r_squared(terms, functions)
        self._failures += np.bincount(sources, minlength=len(self._failures))
        better = np.flatnonzero(nectar > self._nectar[sources] + 1e-12)
        better = better[np.argsort(-nectar[better])]
        improved, first = np.unique(sources[better], return_index=True)
        winners = better[first]
        self._terms[improved], self._functions[improved] = terms[winners], functions[winners]
        self._nectar[improved], self._failures[improved] = nectar[winners], 0

    def _scout(self, sources: Integers) -> None:
        """Every scout tries a random form, and the best of their finds replace these sources."""
        terms = self._rng.integers(len(self._scorer.names), size=self._terms.shape)
        functions = self._rng.integers(len(FUNCTIONS), size=self._terms.shape)
        nectar = self._scorer.r_squared(terms, functions)
        finds = np.argsort(-nectar)[: len(sources)]
        self._terms[sources], self._functions[sources] = terms[finds], functions[finds]
        self._nectar[sources], self._failures[sources] = nectar[finds], 0


def search(scorer: Scorer, size: int, colony: Colony, rng: np.random.Generator) -> Form:
    """The form of at most `size` terms with the highest R² in any of the colony's searches."""
    found = []
    for _ in range(colony.searches):
        hive = _Hive(scorer, max(colony.bees // 3, 1), size, rng)
        for _ in range(colony.iterations):
            hive.iterate()
        found.append(hive.best)
    best = max(found, key=lambda result: result[0])[1]
    # The two logarithms differ only by a factor, which the coefficient absorbs.
    same: dict[Function, Function] = {"log10": "ln"}
    return sorted({(same.get(function, function), name) for function, name in best})


def regress(form: Form, variables: Mapping[str, Floats], target: Floats, log_time: bool) -> Formula:
    """Finds a form's coefficients by least squares."""
    if not form:
        return Formula(float(target.mean()), (), log_time)
    table = np.column_stack([apply(function, name, variables[name]) for function, name in form])
    standard, norms = _standardised(table)
    slopes = np.linalg.lstsq(standard, target - target.mean(), rcond=1e-6)[0] / norms
    terms = tuple(Term(float(b), *pair) for b, pair in zip(slopes, form, strict=True) if b)
    return Formula(float(target.mean() - table.mean(axis=0) @ slopes), terms, log_time)


def _standardised(table: Floats) -> tuple[Floats, Floats]:
    """Centred columns of length one, and their lengths before; a constant column becomes zero."""
    centred = table - table.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    norms = np.where(norms > 1e-9 * np.abs(table).max(axis=0), norms, np.inf)
    return centred / norms, norms
