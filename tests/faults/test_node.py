"""A real job and its daemon, with the daemon or the controller killed, or the link cut."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests import needs
from tests.faults.processes import Cluster
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live


def test_forecasts_return_by_themselves_after_sigkill_of_the_daemon_or_the_controller(cluster):
    cluster.start_controller()
    cluster.start_job()
    cluster.start_node()
    cluster.await_fresh_forecast()

    cluster.node.kill()
    wait_for(lambda: cluster.explain().forecast.data_age_s > 3)
    cluster.start_node()
    cluster.await_fresh_forecast()

    cluster.kill_controller()
    cluster.start_controller()
    assert cluster.explain().row.windows
    cluster.await_fresh_forecast()
    assert cluster.job.poll() is None
    assert cluster.queue.changes == []


def test_a_node_that_is_cut_off_goes_stale_and_catches_up_when_it_returns(tmp_path, unshare):
    script = f"from tests.faults.test_node import cut_off; cut_off({str(tmp_path)!r})"
    needs.program("ip")
    command = [*unshare, "--net", sys.executable, "-c", script]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def cut_off(folder):
    """Runs in a network namespace of its own, and puts the node in a second."""
    program = needs.program("ip")

    def ip(words):
        subprocess.run([program, *words.split()], check=True)

    ip("link set lo up")
    ip("link add head type veth peer name node")
    ip("address add 10.0.0.1/24 dev head")
    ip("link set head up")
    with Cluster(Path(folder), listen="10.0.0.1:7811") as cluster:
        cluster.start_controller()
        cluster.start_job()
        wire = f"{program} address add 10.0.0.2/24 dev node && {program} link set node up"
        script = f'echo && read moved && {wire} && exec "$@"'
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        cluster.start_node("unshare", "--net", "sh", "-c", script, "sh", **pipes)
        cluster.node.stdout.readline()
        ip(f"link set node netns {cluster.node.pid}")
        cluster.node.stdin.write(b"\n")
        cluster.await_fresh_forecast()

        ip("link set head down")
        wait_for(lambda: cluster.explain().forecast.data_age_s > 8)
        before = cluster.explain().row.windows
        ip("link set head up")
        cluster.await_fresh_forecast()
        assert cluster.explain().row.windows > before + 2
        assert cluster.job.poll() is None
