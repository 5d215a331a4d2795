"""How fast the bee colony scores equations, beside one least-squares fit for each."""

import argparse
import time

import numpy as np

from lastlap.forecast.sources.equation.model import FUNCTIONS, apply
from lastlap.forecast.sources.equation.sample import VARIABLES
from lastlap.training.equation.bee_colony import Colony, Scorer, search
from lastlap.training.equation.selection import PAPER

TERMS = 11


def problem(rows):
    rng = np.random.default_rng(rows)
    variables = {name: rng.uniform(1, 20, rows) for name in VARIABLES}
    return variables, np.log(variables["size"]) + rng.normal(0, 0.1, rows), rng


def one_by_one(rows, count=3000):
    """Equations a CPU-second. The columns are ready made, as they are for the colony."""
    variables, target, rng = problem(rows)
    columns = [apply(f, name, values) for name, values in variables.items() for f in FUNCTIONS]
    table = np.column_stack([np.ones(rows), *columns])
    forms = rng.integers(1, table.shape[1], size=(count, TERMS + 1))
    forms[:, 0] = 0
    began = time.process_time()
    for form in forms:
        design = table[:, form]
        left = target - design @ np.linalg.lstsq(design, target)[0]
        left @ left
    return count / (time.process_time() - began)


def colony(rows, iterations):
    """Equations scored and CPU-seconds, for one whole search with the paper's bees."""
    variables, target, rng = problem(rows)
    began = time.process_time()
    scorer = Scorer(variables, target)
    search(scorer, TERMS, Colony(bees=PAPER.colony.bees, iterations=iterations, searches=1), rng)
    return scorer.scored, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="also run all 10,000 iterations")
    full = parser.parse_args().full
    print("rows  lstsq/s  colony/s  ratio (target: 15)")
    for rows in (15, 60, 250):
        slow = max(one_by_one(rows) for _ in range(3))
        fast = max(scored / cpu_s for scored, cpu_s in (colony(rows, 50) for _ in range(3)))
        print(f"{rows:4}  {slow:7,.0f}  {fast:8,.0f}  {fast / slow:5.1f}")
    if full:
        scored, cpu_s = colony(60, PAPER.colony.iterations)
        print(
            f"3,600 bees x 10,000 iterations: {scored:,} equations, {cpu_s:.0f} CPU-s (target: 300)"
        )


if __name__ == "__main__":
    main()
