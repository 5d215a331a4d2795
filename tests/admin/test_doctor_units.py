"""What doctor makes of the systemd units, and of a controller that cannot be reached."""

import os
import socket
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from lastlap.admin.doctor import access, node, units
from lastlap.admin.doctor.connectivity import ConnectionProbe
from lastlap.core.config import load_config
from lastlap.daemon.node.finders import cgroups
from tests.cli.rig import initialised

NOBODY = 65534
RUNNING = {"LoadState": "loaded", "SubState": "running", "UnitFileState": "enabled", "Group": ""}


@pytest.fixture
def path():
    """Outside pytest's own folder, which other accounts cannot enter."""
    with tempfile.TemporaryDirectory() as folder:
        path = initialised(Path(folder, "etc"))
        for each in (Path(folder), *Path(folder).rglob("*")):
            each.chmod(0o755)
        yield path


@pytest.fixture
def systemd(monkeypatch):
    """The units' properties, by their names after `lastlap-`."""
    shown = {}
    monkeypatch.setattr(units, "_properties", lambda _, name: shown.get(name, {}))
    return shown


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can try as another account")
@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("lastlap.toml", "hook"),
        ("keys", "hook"),
        ("keys/hook.secret", "hook"),
        ("keys/controller.secret", "controller"),
        ("keys/authorized/node", "controller"),
        ("keys/authorized/admin/any.public", "controller"),
    ],
)
def test_root_is_told_of_a_file_that_a_service_cannot_read(path, systemd, name, part):
    systemd[f"{part}.service"] = RUNNING | {"User": str(NOBODY)}
    config = load_config(path)
    assert list(access.checks(config, path, [part])) == []
    (path.parent / name).chmod(0o700)
    (check,) = access.checks(config, path, [part])
    assert check.state == "fail" and check.says.endswith(f"cannot read {path.parent / name}")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can try as another account")
@pytest.mark.parametrize(("name", "found"), [("", 0), ("authorized", 0), ("authorized/node", 1)])
def test_the_controller_must_be_able_to_list_a_folder_of_keys(path, systemd, name, found):
    systemd["controller.service"] = RUNNING | {"User": str(NOBODY)}
    (path.parent / "keys" / name).chmod(0o711)
    assert len(list(access.checks(load_config(path), path, ["controller"]))) == found


@pytest.mark.parametrize(
    ("folder", "found"), [("/var/lib/lastlap", 0), ("/srv/db/a", 0), ("/etc/lastlap/state", 1)]
)
def test_a_state_folder_outside_the_sandbox_is_found(folder, found):
    unit = {"ProtectSystem": "strict", "StateDirectory": "lastlap", "ReadWritePaths": "-/srv/db"}
    assert len(list(access.state(Path(folder), unit))) == found


@pytest.mark.parametrize(
    ("settings", "timer", "warned"),
    [
        ("", "dead", False),
        ('[backfill]\nmode = "act"', "dead", True),
        ('[[rules]]\npreempt = "act"', "dead", True),
        ('[backfill]\nmode = "act"', "waiting", False),
    ],
)
def test_holds_that_act_need_the_release_timer(tmp_path, systemd, settings, timer, warned):
    systemd |= {"hook.service": RUNNING | {"User": "hook"}, "release.timer": {"SubState": timer}}
    checks = units.checks(load_config(initialised(tmp_path, settings=settings)), ["hook"])
    assert any("lastlap-release.timer" in check.fix for check in checks) == warned


def discovery(path, name):
    with mock.patch.object(node, "runs_jobs", return_value=True):
        *_, check = node.checks(load_config(path), name)
    return check


def test_jobs_are_looked_for_under_the_name_that_the_unit_gives(path, systemd):
    systemd["node.service"] = {"ExecStart": "{ argv[]=lastlap node --name cn1.lab ; pid=0 }"}
    assert "cn1.lab" in discovery(path, socket.gethostname().partition(".")[0]).says
    assert "asked-for" in discovery(path, "asked-for").says


@pytest.mark.parametrize(
    ("uid", "cgroup_hook", "state"),
    [(NOBODY, False, "fail"), (NOBODY, True, "ok"), (0, False, "ok")],
)
def test_without_its_cgroup_hook_pbs_needs_a_daemon_that_is_root(
    path, tmp_path, monkeypatch, uid, cgroup_hook, state
):
    path.write_text(path.read_text().replace('"slurm"', '"pbs"'))
    (tmp_path / "mom_priv/jobs").mkdir(parents=True)
    if cgroup_hook:
        (tmp_path / "pbs_jobs.service/jobid").mkdir(parents=True)
    monkeypatch.setenv("PBS_HOME", str(tmp_path))
    monkeypatch.setattr(cgroups, "mounts", lambda: {cgroups.UNIFIED: tmp_path})
    monkeypatch.setattr(units, "service_uid", lambda *_: uid)
    check = discovery(path, "n1")
    assert check.state == state and ("node-as-root" in check.fix) == (state == "fail")


def test_a_closed_port_is_told_from_an_open_one():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        assert ConnectionProbe(address).wait(30)[0] == "nothing listens there"
        port.listen()
        assert "refuses this host's keys" in ConnectionProbe(address).wait(30)[0]


@pytest.mark.parametrize(
    ("error", "why"), [(socket.gaierror, "no host haed"), (TimeoutError, "does not answer")]
)
def test_a_wrong_address_is_named_as_the_thing_to_check(error, why):
    with mock.patch.object(socket, "create_connection", side_effect=error):
        says, fix = ConnectionProbe("haed:7811").wait(30)
    assert why in says and "controller.address" in fix
