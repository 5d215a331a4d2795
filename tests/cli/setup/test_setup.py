"""init, keys, backup, manuals, and what every command does with no controller."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext
from unittest import mock

import pytest

from lastlap.admin import history_import
from lastlap.cli.common import client
from lastlap.cli.setup import init
from lastlap.core.config import load_config
from lastlap.core.keys import KeyHolder, load_credentials, load_holders
from tests import needs
from tests.cli.rig import Rig, cli, initialised

LOG = """JobID|User|State|Start|End|Timelimit|JobName
1|ann|COMPLETED|2030-01-01T00:00:00|2030-01-01T01:00:00|02:00:00|a
2|ann|TIMEOUT|2030-01-01T00:00:00|2030-01-01T02:00:00|02:00:00|b
"""


@pytest.fixture
def path(tmp_path):
    return initialised(tmp_path / "etc")


def past_jobs(database):
    with closing(sqlite3.connect(database)) as db:
        return db.execute("SELECT count(*) FROM past_jobs").fetchone()[0]


def test_init_starts_in_observe_mode_with_private_keys_and_replaces_nothing(path):
    config = load_config(path)
    assert not config.acts
    assert {key.stat().st_mode & 0o777 for key in config.keys.glob("*.secret")} == {0o600}
    assert "exists already" in cli("init", path.parent, "--scheduler=pbs").err
    assert load_config(path) == config


def test_init_imports_history_into_a_state_folder_of_any_name(tmp_path):
    (tmp_path / "log").write_text(LOG)
    state = tmp_path / 'odd "state" \\ é'
    path = initialised(tmp_path / "etc", "--state", state, "--history", tmp_path / "log")
    assert load_config(path).state == state and past_jobs(state / "lastlap.db") == 2


def test_a_log_that_cannot_be_opened_leaves_init_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(history_import, "pbs_history", lambda: nullcontext([tmp_path / "rotated"]))
    monkeypatch.setattr("click.confirm", lambda *_: True)
    monkeypatch.setattr(init, "sys", mock.Mock())  # Its streams say that they are terminals.
    done = cli("init", tmp_path / "etc", "--scheduler=pbs")
    assert done.status == 0 and "no history was imported" in done.err


@pytest.mark.parametrize(("script", "jobs"), [(f"cat <<E\n{LOG}E", 2), ("echo off >&2; exit 1", 0)])
def test_on_a_terminal_init_offers_the_accounting_history(tmp_path, script, jobs):
    (tmp_path / "sacct").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "sacct").chmod(0o755)
    ours, theirs = os.openpty()
    os.write(ours, b"y\n")
    done = subprocess.run(
        [sys.executable, "-m", "lastlap", "init", tmp_path / "etc", "--scheduler=slurm"],
        stdin=theirs,
        stdout=theirs,
        stderr=subprocess.PIPE,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    )
    os.close(ours), os.close(theirs)
    assert done.returncode == 0
    if jobs:
        assert past_jobs(tmp_path / "etc/state/lastlap.db") == jobs
    else:
        assert b"sacct failed: off" in done.stderr


def test_a_rotated_key_works_beside_the_old_until_that_is_revoked(path):
    keys = load_config(path).keys
    (keys / "node.secret").chmod(0o640)
    old = load_credentials(keys, "node").public
    assert cli("keys", "rotate", "node", "--config", path).status == 0
    new = load_credentials(keys, "node").public
    assert new != old and (keys / "node.secret").stat().st_mode & 0o777 == 0o640
    assert load_holders(keys)[old] == load_holders(keys)[new] == KeyHolder("node", "any")
    assert "finish the last" in cli("keys", "rotate", "node", "--config", path).err
    cli("keys", "revoke", "node", "any@old", "--config", path)
    assert old not in load_holders(keys) and new in load_holders(keys)


def test_a_key_is_added_for_one_node_and_never_overwritten(path, tmp_path):
    def add(name, folder):
        return cli("keys", "add", "node", name, "-o", tmp_path / folder, "--config", path)

    assert add("n1", "a").status == 0
    holders = load_holders(load_config(path).keys)
    assert holders[load_credentials(tmp_path / "a", "node").public] == KeyHolder("node", "n1")
    assert "exists" in add("n1", "b").err and "exists" in add("n2", "a").err
    assert "not a key's name" in add("../admin/n3", "c").err
    assert len(json.loads(cli("keys", "list", "--json", "--config", path).out)["keys"]) == 5


def test_a_key_is_not_rotated_away_from_the_controllers_host(path):
    keys = load_config(path).keys
    (keys / "controller.secret").unlink()
    before = load_credentials(keys, "node")
    assert "controller's host" in cli("keys", "rotate", "node", "--config", path).err
    assert load_credentials(keys, "node") == before


def test_a_misspelt_command_is_met_with_the_right_one():
    assert "Did you mean 'jobs'?" in cli("job").err


def test_a_damaged_key_does_not_hold_up_the_others(path):
    keys = load_config(path).keys
    (keys / "authorized/node/bad.public").write_text("half a k")
    assert len(load_holders(keys)) == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_survives_an_editor(path, encoding):
    keys = load_config(path).keys
    before = load_credentials(keys, "admin")
    (keys / "admin.secret").write_text(before.secret.decode() + "\r\n", encoding)
    assert load_credentials(keys, "admin") == before


def test_a_backup_of_a_running_controller_restores_the_journal(tmp_path):
    with Rig(tmp_path / "old") as rig:
        rig.cli("pause")
        (tmp_path / "new/etc/state").mkdir(parents=True)
        assert rig.cli("backup", tmp_path / "new/etc/state/lastlap.db").status == 0
        assert "itself" in rig.cli("backup", rig.config.state / "lastlap.db").err
    with Rig(tmp_path / "new") as rig:
        assert rig.ask("jobs")["paused"] and rig.ask("decisions")["decisions"]


@pytest.mark.parametrize(
    "command",
    [
        *("jobs", "jobs --watch", "explain 1", "decisions", "nodes", "models", "budgets"),
        *("pause", "resume", "extend 1 5m", "exempt 1", "report", "report 1"),
    ],
)
def test_with_the_controller_down_a_command_says_so(path, command, monkeypatch):
    monkeypatch.setattr(client, "CONNECT_S", 0.05)
    done = cli(*command.split(), "--config", path)
    assert (done.status, done.out) == (1, "")
    assert done.err.startswith("lastlap: cannot reach the controller") and done.err.count("\n") == 1


def test_the_manuals_are_clean_and_completion_works(tmp_path):
    assert cli("manuals", tmp_path).status == 0
    pages = sorted((tmp_path / "man/man1").iterdir())
    groff = [needs.program("groff"), "-man", "-ww", "-Tascii", "-P-cbou"]
    done = subprocess.run([*groff, *pages], capture_output=True, text=True)
    assert not done.stderr and "lastlap keys rotate" in done.stdout and "--at-risk" in done.stdout
    script = f"""
        source {tmp_path}/bash-completion/completions/lastlap
        try() {{ COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY=()
            _lastlap_completion {os.path.dirname(sys.executable)}/lastlap
            echo "${{COMPREPLY[@]}}"; }}
        try lastlap bu; try lastlap jobs --sort dea
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == "budgets\ndeadline\n"


def test_the_manuals_need_no_training_library(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lastlap.cli.offline.train", None)
    assert cli("manuals", tmp_path).status == 0
    assert "extra" in (tmp_path / "man/man1/lastlap-train.1").read_text()


@pytest.mark.parametrize("command", ["train profiles -o bundle", "evaluate runtime profiles"])
def test_without_the_train_extra_a_command_says_how_to_install_it(command):
    script = "import sys, lastlap.cli; sys.modules['scipy'] = None; lastlap.cli.main()"
    line = [sys.executable, "-c", script, *command.split()]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "pip install '.[train]'" in done.stderr


def test_onnxruntime_is_loaded_with_its_telemetry_off(tmp_path):
    """With it on, it keeps a device id under the home folder."""
    script = """
import os, sys
from lastlap.forecast import bundle, forecaster
class Guard:
    def find_spec(name, *_):
        assert name != "onnxruntime" or os.environ.get("ORT_DISABLE_TELEMETRY") == "1"
sys.meta_path.insert(0, Guard)
assert "onnxruntime" not in sys.modules
forecaster.Forecaster.of(bundle.load_bundle(bundle.shipped_bundle_path()))
assert "onnxruntime" in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], env={"HOME": tmp_path}, check=True)
    assert not list(tmp_path.iterdir())


def test_no_command_loads_a_training_library_until_it_trains():
    script = """
import sys, click
from lastlap.cli import lastlap
from lastlap.cli.commands import COMMANDS
for name in COMMANDS.keys() - {"train", "evaluate"}:
    lastlap.get_command(click.Context(lastlap), name)
import lastlap.admin.site_benchmark, lastlap.admin.history_import
import lastlap.daemon.controller.monitoring
print(*sys.modules.keys() & {"tensorflow", "keras", "sklearn", "matplotlib", "joblib", "onnx"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


@pytest.mark.parametrize("mistake", ["max_extention = 1", "trial = yes", "[end", "[[rules]]\nx=1"])
def test_a_mistake_in_the_file_stops_neither_a_pause_nor_a_revocation(tmp_path, mistake):
    with Rig(tmp_path) as rig:
        sound = rig.path.read_text()
        rig.path.write_text(f"{sound}{mistake}\n")
        paused, revoked = rig.cli("pause"), rig.cli("keys", "revoke", "node", "any")
        assert (paused.status, revoked.status) == (0, 0) and "continuing despite" in paused.err
        assert rig.cli("resume").status == 1
        rig.path.write_text(sound)
        assert rig.ask("jobs")["paused"] and "actions are paused" in rig.cli("jobs").err
        assert {holder.role for holder in load_holders(rig.config.keys).values()} == {
            "hook",
            "admin",
            "login",
        }


@pytest.mark.parametrize("line", ['kyes = "elsewhere"', "keys = elsewhere"])
def test_no_key_is_revoked_in_a_folder_that_the_file_may_not_mean(path, line):
    keys = load_config(path).keys
    path.write_text(path.read_text().replace('keys = "keys"', line))
    assert cli("keys", "revoke", "node", "any", "--config", path).status == 1
    assert len(load_holders(keys)) == 4


def test_rotating_a_revoked_shared_key_says_that_one_is_accepted_again(path):
    cli("keys", "revoke", "node", "any", "--config", path)
    said = cli("keys", "rotate", "node", "--config", path).out
    assert "No shared node key was accepted" in said and "any@old" not in said


def test_a_key_that_could_not_be_accepted_leaves_no_secret_in_the_way(path, tmp_path):
    link = load_config(path).keys / "authorized/admin/bo.public"
    link.symlink_to(tmp_path / "no/such/folder")
    add = ("keys", "add", "admin", "bo", "-o", tmp_path / "bo", "--config", path)
    assert cli(*add).status == 1
    link.unlink()
    assert cli(*add).status == 0
