"""What doctor makes of a node: of perf under the unit's rights, and of Slurm's processes."""

import errno
import os
import re
import shutil
from pathlib import Path

import pytest

from lastlap.admin.doctor import node, units
from lastlap.core.config import load_config
from lastlap.daemon.node.perf import event_open
from lastlap.daemon.node.procfs import proc
from tests.cli.rig import initialised
from tests.daemon.node.conftest import folder, processes  # noqa: F401
from tests.daemon.node.jobs import proceed

SYSTEMD = Path(__file__).parents[2] / "deploy/systemd"
SYS_ADMIN, PERFMON = 1 << 21, 1 << 38


def effective():
    return int(re.search(r"CapEff:\s*(\w+)", Path("/proc/thread-self/status").read_text())[1], 16)


def shown(*drop_ins):
    """The shipped unit, as `systemctl show` gives it."""
    files = ["lastlap-node.service", *(f"drop-ins/{name}.conf" for name in drop_ins)]
    text = "".join((SYSTEMD / name).read_text() for name in files)
    lists = ("AmbientCapabilities", "CapabilityBoundingSet")
    unit = {key: " ".join(re.findall(f"^{key}=(.*)", text, re.M)).lower() for key in lists}
    return unit | {"User": re.findall("^User=(.*)", text, re.M)[-1]}


@pytest.fixture
def examine(tmp_path, monkeypatch):
    config = load_config(initialised(tmp_path))

    def checks(unit):
        monkeypatch.setattr(units, "_properties", lambda *_: unit)
        return {check.name: check for check in node.checks(config, "examined")}

    return checks


def as_debian(monkeypatch, level):
    def open_event(*_):
        if level > 2 and not effective() & SYS_ADMIN:
            raise OSError(errno.EACCES, "Permission denied")
        return os.open(os.devnull, os.O_RDONLY)

    read = proc.read
    monkeypatch.setattr(event_open, "open_event", open_event)
    monkeypatch.setattr(
        proc, "read", lambda path, *a: b"%d\n" % level if "paranoid" in path else read(path, *a)
    )


@pytest.mark.skipif(~effective() & (SYS_ADMIN | PERFMON), reason="it takes root's capabilities")
@pytest.mark.parametrize(
    ("level", "drop_ins", "state"),
    [
        (2, (), "ok"),
        (3, (), "warn"),
        (4, ("node-as-root",), "warn"),
        (3, ("node-sys-admin",), "ok"),
        (4, ("node-as-root", "node-sys-admin"), "ok"),
    ],
)
def test_perf_is_tried_with_the_units_rights_and_not_with_roots(
    examine, monkeypatch, level, drop_ins, state
):
    as_debian(monkeypatch, level)
    before, check = effective(), examine(shown(*drop_ins))["perf"]
    assert check.state == state and ("node-sys-admin" in check.fix) == (state == "warn")
    assert effective() == before


def test_an_account_that_cannot_try_the_units_rights_does_not_blame_the_unit(examine, monkeypatch):
    as_debian(monkeypatch, 3)
    monkeypatch.setattr(node.syscalls, "capabilities", lambda: (0, 0))
    checks = examine(shown("node-sys-admin"))
    assert "as root" in checks["perf"].fix and checks["node rights"].state == "ok"
    assert "node-sys-admin" in examine(shown())["perf"].fix


def test_a_capability_that_the_unit_lacks_is_named(examine):
    unit = {key: text.replace("cap_setuid", "") for key, text in shown().items()}
    assert "without CAP_SETUID, lastlap-node" in examine(unit)["node rights"].says


def test_the_stepd_that_holds_the_cgroup_is_no_step(examine, processes, monkeypatch):  # noqa: F811
    stepd = shutil.copy("/bin/sh", processes.folder / "slurmstepd")
    started = [processes.start(["slurmstepd infinity", "-c", "cat; exit"], executable=stepd)]
    proceed(started[0])
    numbered = proc.numbered
    monkeypatch.setenv("SLURM_CONF", str(processes.folder / "slurm.conf"))
    monkeypatch.setattr(node, "runs_jobs", lambda _: True)
    monkeypatch.setattr(
        proc,
        "numbered",
        lambda f, *a: [p.pid for p in started] if f == "/proc" else numbered(f, *a),
    )
    assert examine({})["discovery"].state == "ok"
    started.append(processes.stepd("5.batch", ["cat"], node="other"))
    assert "--name" in examine({})["discovery"].fix
