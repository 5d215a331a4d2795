import json
import tomllib
from unittest import mock

import pytest

from lastlap.admin.doctor import cluster, node, scheduler, units
from lastlap.cli.setup import doctor
from lastlap.core.config import load_config
from lastlap.core.config.initial import InitialSettings
from lastlap.core.keys import create_key
from lastlap.plugin.backends import default_config
from tests.cli.rig import Rig, cli, initialised
from tests.plugin.slurm.accounting_programs import AccountingPrograms
from tests.plugin.slurm.rows import CONFIG, Canned
from tests.plugin.stage import wait_for

SETTINGS = "SlurmUser               = slurm(64030)\nPrivateData             = none\n"
USER = "UserName=hook(900) DefAccount=root DefWckey=(null) AdminLevel={}\n"


def problems(path, *parts):
    done = cli("doctor", "--json", "--config", path, *(f"--part={part}" for part in parts))
    answer = json.loads(done.out)
    found = [check for check in answer["checks"] if check["state"] != "ok"]
    assert all(check["fix"] for check in found)
    assert done.status == (not answer["ok"]) == any(check["state"] == "fail" for check in found)
    return {(check["name"], check["state"]): f"{check['says']}. {check['fix']}" for check in found}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "FIRST_REPORT_S", 0)
    with Rig(tmp_path) as rig:
        yield rig


def test_a_sound_installation_fails_nothing(rig):
    assert ("hook", "fail") in problems(rig.path, "controller", "admin")
    rig.hook.cycle()
    assert problems(rig.path, "controller", "admin").keys() == {("nodes", "warn")}
    assert "Fix: start one on each node" in rig.cli("doctor", "--part=admin").out


@pytest.mark.parametrize("runs_jobs", [False, True])
def test_the_head_is_checked_as_a_node_only_if_it_runs_jobs(rig, monkeypatch, runs_jobs):
    monkeypatch.setattr(node, "runs_jobs", lambda _: runs_jobs)
    (rig.config.keys / "hook.secret").unlink()
    assert ("node rights" in rig.cli("doctor").out) == runs_jobs


def test_it_finds_a_hook_that_still_acts_after_the_file_was_changed(rig):
    rig.hook.cycle()
    rig.path.write_text(rig.path.read_text().replace('mode = "act"', 'mode = "observe"'))
    assert ("hook settings", "warn") in problems(rig.path, "admin")
    assert "was it reloaded" in rig.cli("jobs").err
    rig.hook.reconfigure(load_config(rig.path))
    rig.hook.cycle()
    assert ("hook settings", "warn") not in problems(rig.path, "admin")
    assert not rig.cli("jobs").err


def test_it_finds_missing_daemons_wrong_clocks_foreign_hardware_and_a_pause(rig):
    rig.add("1", elapsed_s=1.0, nodes=("n2", "n3"))
    rig.hook.cycle()
    rig.report(node="n7", ahead_s=60)
    rig.cli("pause")
    wait_for(lambda: rig.controller.dispatcher.joiner.nodes, pause_s=0.01)
    found = problems(rig.path, "admin")
    assert "n[2-3]" in found["nodes", "warn"] and "n7" in found["clocks", "warn"]
    assert "n7" in found["bundle fit", "warn"] and ("pause", "warn") in found


@pytest.mark.parametrize(
    ("name", "mode", "fix"),
    [
        ("keys/hook.secret", 0o644, "chmod o="),
        ("keys/authorized/admin", 0o777, "chmod o-w"),
        ("lastlap.toml", 0o666, "chmod o-w"),
    ],
)
def test_it_finds_files_that_are_open_to_all(tmp_path, name, mode, fix):
    path = initialised(tmp_path)
    assert not problems(path, "controller")
    (tmp_path / name).chmod(mode)
    (found,) = problems(path, "controller").values()
    assert f"{fix} {tmp_path / name}" in found


def test_it_tells_a_key_that_is_not_accepted_from_a_dead_controller(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "CONNECT_S", 5)
    (rig.config.keys / "node.secret").unlink()
    create_key(rig.config.keys / "node.secret", tmp_path / "unknown.public")
    assert "this node key" in problems(rig.path, "admin", "node")["controller", "fail"]


def test_it_reports_a_dead_controller_and_missing_commands(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "CONNECT_S", 0.05)
    monkeypatch.setenv("PATH", str(tmp_path))
    found = problems(initialised(tmp_path), "hook")
    assert "cannot reach" in found["controller", "fail"] and "PATH" in found["scheduler", "fail"]


def test_a_bad_configuration_or_bundle_is_a_failed_check(tmp_path):
    path = initialised(tmp_path)
    path.write_text(path.read_text().replace("metrics", 'bundles = ["none"]\nmetrics'))
    assert "not a model bundle" in problems(path, "controller")["bundle", "fail"]
    path.write_text(path.read_text().replace("max_extension", "max_extention"))
    assert "'extend.max_extension'?" in problems(path)["configuration", "fail"]


@pytest.mark.parametrize(
    ("acts", "uid", "settings", "level", "state"),
    [
        (True, 0, SETTINGS, "None", "ok"),
        (True, 64030, SETTINGS, "None", "ok"),
        (True, 900, SETTINGS, "Administrator", "ok"),
        (True, 901, SETTINGS, "Administrator", "fail"),
        (True, 900, SETTINGS, "Operator", "warn"),
        (True, 900, SETTINGS, "None", "fail"),
        (False, 900, SETTINGS, "None", "ok"),
        (False, 900, SETTINGS.replace("none", "jobs,usage"), "None", "fail"),
    ],
)
def test_slurm_rights_are_demanded_only_where_needed(acts, uid, settings, level, state):
    assert scheduler.slurm_rights(acts, "hook", uid, settings, USER.format(level)).state == state


@pytest.mark.parametrize(("safe", "state"), [(False, "warn"), (True, "ok")])
def test_it_names_the_allocations_that_later_jobs_could_use_up(safe, state):
    check = scheduler.allocations(AccountingPrograms(), safe, acts=True)
    assert check.state == state
    assert ("must fit in: 7" if safe else "QOS paid, account biology and 3 more") in check.says


@pytest.mark.parametrize(
    "spoilt", [{"sacctmgr": None}, {"scontrol": "No associations currently cached in Slurm.\n"}]
)
def test_it_fails_where_accounting_limits_cannot_be_read(spoilt):
    assert scheduler.allocations(AccountingPrograms(**spoilt), True, acts=True).state == "fail"


@pytest.mark.parametrize(
    ("version", "options", "uid", "found"),
    [
        ("26.05.5", "rl_enable", 900, [("warn", "6")]),
        ("26.05.5", "rl_enable,rl_refill_rate=100,rl_refill_period=2", 900, [("ok", "246")]),
        ("26.05.5", "rl_enable", 64030, []),
        ("26.05.5", "rl_enable", 0, []),
        ("26.05.5", "rl_refill_rate=1", 900, []),
        ("22.05.8", "rl_enable", 900, []),
    ],
)
def test_it_says_how_many_changes_slurms_rate_limit_leaves(
    monkeypatch, version, options, uid, found
):
    slurm = Canned()
    settings = f"{CONFIG.replace('22.05.8', version)}{SETTINGS}SlurmctldParameters = {options}\n"
    slurm.texts |= {"config": settings, "users=hook": ""}
    monkeypatch.setattr(scheduler, "Subprocesses", lambda *_: slurm)
    monkeypatch.setattr(scheduler, "service_uid", lambda *_: uid)
    monkeypatch.setattr(scheduler, "user_name", lambda _: "hook")
    checks = [
        c for c in scheduler.slurm_checks(default_config("slurm"), {}) if c.name == "rate limit"
    ]
    assert [(c.state, c.says.split("about ")[1].split()[0]) for c in checks] == found


def test_it_finds_a_unit_that_keeps_stopping_and_the_hooks_account(tmp_path, monkeypatch):
    config = load_config(initialised(tmp_path))
    shown = "LoadState=loaded SubState=auto-restart UnitFileState=enabled User=900"
    (tmp_path / "systemctl").write_text(f"#!/bin/sh\nprintf '%s\\n' {shown}\n")
    (tmp_path / "systemctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.geteuid", lambda: 0)
    assert (list(units.checks(config, ["node"])), units.service_uid(config, "hook")) == ([], 0)
    monkeypatch.setattr(units, "_KEYS", config.keys)
    (check,) = units.checks(config, ["node", "admin"])
    assert check.state == "fail" and "journalctl -u lastlap-node" in check.fix
    assert units.service_uid(config, "hook") == 900


def test_a_pbs_manager_is_demanded_only_to_act():
    features = {"manager": "no: hook is not a PBS manager; run qmgr"}
    first, *_ = scheduler.pbs_checks(mock.Mock(acts=True), features)
    assert (first.state, first.fix) == ("fail", "run qmgr")
    observing = scheduler.pbs_checks(mock.Mock(acts=False), features)
    assert {check.state for check in observing} == {"ok", "warn"}


def test_missing_capabilities_are_named():
    assert node.rights("it", 0x40000800C4).state == "ok"
    assert "CAP_SETGID, CAP_SETUID," in node.rights("it", 0x4000080004).says


def test_it_names_the_settings_that_an_older_file_could_turn_on(tmp_path):
    path = initialised(tmp_path)
    assert "you could set" not in cli("doctor", "--config", path, "--part=controller").out
    path.write_text('scheduler = "slurm"')
    out = " ".join(cli("doctor", "--config", path, "--part=controller").out.split())
    new = tomllib.loads(InitialSettings().text())
    switches = [
        f"{table}.{key}"
        for table, settings in new.items()
        if isinstance(settings, dict)
        for key, value in settings.items()
        if value is True and table != "node"
    ]
    assert "extend.checkpoints" in switches
    assert [name for name in (*switches, 'user = "15%"') if name not in out] == []
