"""An owner's `status` and `explain`, through the real socket and controller."""

import json
import re
import subprocess
import sys
import time

import pytest

from tests.cli.rig import HOSTILE, MINE, cli
from tests.plugin.stage import wait_for


def owner(*arguments):
    done = cli(*arguments, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)


def test_the_chance_and_the_warning_go_by_a_stated_signal(rig):
    rig.teach()
    rig.start("10", 2400, 0.2, limit_s=4200.0, signal_s=3000.0, **MINE)
    (job,) = owner("status")["jobs"]
    assert "its warning signal comes 50m before" in job["warning"]
    (listed,) = (each for each in rig.ask("jobs")["jobs"] if each["id"] == "10")
    assert listed["p_finish"] < 0.1 and job["suggested_limit_s"] >= 5400


def test_an_owner_sees_which_job_will_miss_its_limit_and_what_it_needs(rig):
    rig.teach()
    rig.start("10", 2400, 0.2, limit_s=900.0, name="short", **MINE)
    rig.start("11", 2400, 0.5, limit_s=7200.0, name=HOSTILE, **MINE)
    rig.add("12", state="pending", **MINE)
    rig.hook.cycle()
    short, ample, waiting = owner("status")["jobs"]
    assert short["p_finish"] < 0.1 and "--time=00:" in short["warning"]
    assert 2400 <= short["suggested_limit_s"] < 3600 and short["next_action"] == "refuse"
    assert ample["p_finish"] > 0.9 and ample["warning"] is ample["suggested_limit_s"] is None
    assert ample["expected_end"] == pytest.approx(time.time() + 1200, abs=200)
    assert (waiting["id"], waiting["state"]) == ("12", "pending")
    assert [job["id"] for job in owner("status", "11")["jobs"]] == ["11"]

    shown = cli("status").out
    assert re.search(r"^10 +short +#+\.+ +\d+% .* 15m .*\d\d:\d\d +\d% +add no time$", shown, re.M)
    assert "Job 10: It will probably miss its limit of 15m" in shown
    assert "\x1b" not in shown + cli("explain", "11").out
    assert max(map(len, shown.splitlines())) <= 80


def test_explain_tells_of_an_ended_job_and_of_the_budget_that_is_left(rig, monkeypatch):
    rig.teach()
    rig.start("10", 2400, 0.9, limit_s=2220.0, cores=1000, **MINE)
    (grant,) = (decision for decision in rig.hook.cycle() if decision.job == "10")
    (budget,) = owner("explain", "10")["budgets"]
    assert budget["left_core_s"] == 5000 * 3600 - grant.core_s < budget["budget_core_s"]
    monkeypatch.setattr("lastlap.daemon.controller.jobs.completion.LINGER_S", 0.0)
    rig.end("10", "timeout")
    attempts = rig.controller.dispatcher.attempts
    wait_for(lambda: not attempts.of_user(MINE["user"]))
    told = " ".join(cli("explain", "10").out.split())
    assert "10, timeout" in told and "it needed about" in told and "limit raised to" in told
    assert [(job["id"], job["state"]) for job in owner("status")["jobs"]] == [("10", "timeout")]


def test_with_the_admin_key_explain_is_the_administrators(rig):
    rig.add("10")
    rig.hook.cycle()
    assert rig.ask("explain", "10")["user"] == "ann"
    assert cli("explain", "10").status == 1


def test_status_says_when_the_scheduler_has_not_been_heard(rig):
    done = cli("status")
    assert done.out == "You have no jobs.\n" and "may be out of date" in done.err
    rig.hook.cycle()
    assert cli("status").err == ""


@pytest.mark.parametrize("job", ["", " ", "7" * 300, "\udcff", "1\n2"])
def test_a_bad_id_is_a_mistake_in_the_command_line(job):
    done = cli("status", job)
    assert done.status == 2 and "as the scheduler prints it" in done.err


def test_without_a_daemon_the_error_names_the_socket(socket_path, monkeypatch):
    monkeypatch.setenv("LASTLAP_SOCKET", str(socket_path))
    done = cli("status")
    assert done.status == 1 and f"{socket_path}: No such file" in done.err


def test_the_owners_commands_import_nothing_heavy():
    code = (
        "import pkgutil, sys, lastlap.cli.owner as owner\n"
        "for each in pkgutil.iter_modules(owner.__path__, 'lastlap.cli.owner.'):\n"
        "    __import__(each.name)\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = r"numpy|onnxruntime|lastlap\.(daemon|plugin|forecast|admin|training|cli\.operate)"
    assert "lastlap.cli.owner.status" in loaded
    assert [name for name in loaded if re.match(heavy, name)] == []
