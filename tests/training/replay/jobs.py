"""Small workloads, and ways to replay them."""

from pathlib import Path
from random import Random

from lastlap.core.config import Config
from lastlap.core.jobs import Job
from lastlap.training.replay.budgets import ReplayBudgets
from lastlap.training.replay.overruns import Overrun
from lastlap.training.replay.predictors import PREDICTORS, SCHEDULER_MODELS
from lastlap.training.replay.scenario import Scenario, replay
from lastlap.training.replay.workload import workload


class Exactly(Overrun):
    def draw_s(self, request_s, random):
        return self.most.of(request_s)


def job(submit, ran_s, request_s, cores, user="u1", **fields):
    fields = {"state": "timeout" if ran_s >= request_s else "completed", "start": submit} | fields
    return Job(
        id=str(submit),
        raw_id=str(submit),
        user=user,
        submit=submit,
        elapsed_s=ran_s,
        requested_s=request_s,
        cores=cores,
        **fields,
    )


def random_jobs(seed, count):
    draw = Random(seed)
    return [
        job(
            300 * n,
            draw.randint(1, 2400),
            draw.choice([600, 1800, 7200]),
            draw.randint(1, 4),
            f"u{n % 3}",
        )
        for n in range(count)
    ]


def config(**tables):
    """A file that sets only these tables, so that jobs are decided on at their limit."""
    return Config(scheduler="local", state=Path(), keys=Path(), **tables)


def predictor(name, scheduler="ideal", **tables):
    return PREDICTORS[name](SCHEDULER_MODELS[scheduler], ReplayBudgets(config(**tables), []))


def run(jobs, cores=4, tables=None, **choices):
    return replay(workload(jobs, cores), Scenario(config=config(**tables or {}), **choices))
