"""Jobs past their owner's walltime, by Slurm's own clock."""

import pytest

from tests.plugin.slurm.cluster import Cluster
from tests.plugin.slurm.hooked import EAGER, Hooked
from tests.plugin.stage import needs, wait_for

pytestmark = pytest.mark.live


def test_overdue_jobs_are_ended_while_nearly_done_ones_finish():
    with Cluster(nodes=1, cpus=8, partitions=["soft Nodes=ALL OverTimeLimit=5"]) as cluster:
        text = EAGER.replace('"2m"', '"4m"') + 'step = "4m"\n[end]\nmode = "act"\ncancel = true'
        hook = Hooked(cluster, text)
        lost = cluster.sbatch("-t1")
        nearly = cluster.sbatch("-t1", command="sleep 95")
        soft_lost = cluster.sbatch("-t1", "-psoft")
        soft_nearly = cluster.sbatch("-t1", "-psoft", command="sleep 95")
        soft_unknown = cluster.sbatch("-t1", "-psoft")
        hook.script |= {lost: 100, nearly: 100, soft_lost: 9000, soft_nearly: 100}
        for job in (lost, nearly):
            assert hook.decision(job, "extend").after_s == 300
        hook.script[lost] = needs(9000)

        def over():
            jobs = (lost, nearly, soft_lost, soft_nearly)
            states = [cluster.field(job, "State") for job in jobs]
            return {"RUNNING", "COMPLETING"}.isdisjoint(states) and states

        states = wait_for(over, 240, hook.cycle, pause_s=3)
        assert states == ["TIMEOUT", "COMPLETED", "CANCELLED", "COMPLETED"]
        assert cluster.field(lost, "TimeLimit") == "1:00"
        assert cluster.field(soft_unknown, "State") == "RUNNING"
        for job in (lost, soft_lost):
            assert cluster.field(job, "TimeUsed") >= "1:00"
            assert hook.decisions(job, "end", "cancel")[-1].applied
