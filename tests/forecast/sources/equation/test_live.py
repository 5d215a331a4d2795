"""From a real job's bursts, through the node daemon and the controller, to its explanation."""

import time
from contextlib import suppress
from functools import partial

import pytest

from lastlap.core import mica
from lastlap.core.durations import Cap, Duration
from lastlap.core.errors import LastlapError
from lastlap.daemon.node.hardware import this_machine
from lastlap.standalone import cluster
from lastlap.training.bundle import write_bundle
from lastlap.training.equation.train import train_equations
from tests.daemon.node.mica.programs import build_loop, x86_64_only
from tests.training.equation.synthetic import corpus


@pytest.mark.live
@x86_64_only
def test_a_running_jobs_dwarf_equation_and_estimate_are_explained(tmp_path, monkeypatch):
    profiles = corpus(this_machine())
    for profile in profiles:
        for name in set(mica.METRICS) - {mica.MULTIPLY_SHARE}:
            del profile.mica[name]
        profile.mica.update(dict.fromkeys(mica.METRICS[4:], 1.0))
    write_bundle(tmp_path / "bundle", [train_equations(profiles)])
    # Two of its five instructions multiply, as in the made-up dense programs.
    program = build_loop(tmp_path, "imul rax, [rbx]; imul rdx, [rbx]; mov [rbx], rax; nop")
    bursting = partial(cluster.NodeConfig, mica=True, mica_sample=Duration(8))
    monkeypatch.setattr(cluster, "NodeConfig", bursting)
    monkeypatch.setenv("LASTLAP_SIZE", "400")
    options = {"cap": Cap("25%"), "lead_s": 1, "progress": False, "bundles": (tmp_path / "bundle",)}
    says = ""
    with cluster.local_cluster(tmp_path / "state", **options) as site:
        task = site.scheduler.start([str(program)], 600, "loop")
        while (
            "computation is dense" not in says and site.scheduler.poll(task) and task.elapsed_s < 60
        ):
            time.sleep(0.3)
            with suppress(LastlapError):
                sources = site.explain(task).forecast.sources
                says = "".join(s.says for s in sources if s.source == "equation")
    assert "its class of computation is dense, and the dense equation gives " in says
    assert "equation gives 1m" in says
