"""Early extension against a live Slurm."""

import pytest

from tests.plugin.slurm.cluster import Cluster
from tests.plugin.slurm.hooked import Hooked
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live

EARLY = """
[slurm]
client = "commands"
[hook]
cycle = "1s"
stale = "30s"
[budgets]
billing = true
[extend]
mode = "act"
max_extension = "2m"
early = true
early_from = "0s"
longest_signal = "1m"
"""


@pytest.fixture(scope="module")
def cluster():
    weighted = "weighted Nodes=n2 MaxTime=60 TRESBillingWeights=CPU=3"
    with Cluster(partitions=(weighted,)) as cluster:
        yield cluster


def test_time_is_given_back_when_the_job_speeds_up(cluster):
    hook, job = Hooked(cluster, EARLY), cluster.sbatch("-t10", "-pweighted")
    cluster.wait_until(job, "RUNNING")
    hook.script[job] = 670
    grant = hook.decision(job, "extend")
    assert (grant.cause, grant.core_s, cluster.field(job, "TimeLimit")) == ("early", 360, "12:00")
    hook.script[job] = 300
    assert hook.decision(job, "return").applied
    hook.cycle()
    assert cluster.field(job, "TimeLimit") == "10:00" and len(hook.decisions(job)) == 2
    assert not hook.controller.journal.spent("user", 0)
    assert cluster.field(job, "State") == "RUNNING"


def test_a_job_gets_its_time_early_and_finishes_while_a_later_one_waits_for_its_node(cluster):
    # Slurm ends a job up to 30 s late, so only a longer overrun shows that the time was needed.
    hook, job = Hooked(cluster, EARLY), cluster.sbatch("-t1", "-wn1", "-n4", command="sleep 95")
    cluster.wait_until(job, "RUNNING")
    hook.script[job] = 95
    assert hook.decision(job, "extend").early
    later = cluster.sbatch("-t1", "-wn1", "-n4")
    wait_for(lambda: cluster.field(later, "SchedNodes") == "n1", each=hook.cycle)
    assert cluster.field(later, "State") == "PENDING"
    wait_for(lambda: cluster.field(job, "State") != "RUNNING", 150, hook.cycle, pause_s=5)
    cluster.wait_until(job, "COMPLETED")
    cluster.wait_until(later, "RUNNING")
    assert [d.action for d in hook.decisions(job)] == ["extend"]
