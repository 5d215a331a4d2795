"""`lastlap ask`, through the real socket, controller and hook."""

import json
import time

import pytest

from tests.cli.rig import MINE, Rig, cli
from tests.plugin.stage import wait_for


@pytest.fixture
def start(tmp_path, socket_path, monkeypatch):
    monkeypatch.setattr("lastlap.cli.owner.ask._POLL_S", 0.1)
    rigs = []

    def start(mode="act", settings='max_request = "2h"\n'):
        rigs.append(rig := Rig(tmp_path, mode, settings))
        rig.serve_owners(socket_path)
        rig.add("7", elapsed_s=600, **MINE)
        rig.hook.cycle()
        rig.keep_cycling()
        return rig

    yield start
    rigs[0].close()


def test_time_is_granted_within_the_rule_and_refused_past_it(start):
    rig = start()
    assert cli("ask", "7", "90m") == (
        0,
        "Job 7: It has 1h30m more, so its limit is now 2h30m.\n",
        "",
    )
    assert json.loads(cli("status", "--json").out)["jobs"][0]["limit_s"] == 9000
    refused = cli("ask", "7", "1h", "--json")
    assert refused.status == 1 and refused.err.endswith("It could get 30m now.\n")
    assert json.loads(refused.out)["outcome"] == "refused"
    assert rig.queue.changes == [("set_limit", "7", 9000)]
    journal = [(d["action"], d["by"], d["applied"]) for d in rig.ask("decisions")["decisions"]]
    assert journal == [("extend", MINE["user"], True), ("refuse", MINE["user"], False)]


def test_it_is_off_in_the_file_that_init_writes(start):
    start(settings="")
    assert cli("ask", "7", "1m") == (1, "", "lastlap: this site does not let owners ask for time\n")


@pytest.mark.parametrize(("mode", "says"), [("observe", "only observes"), ("act", "is paused")])
def test_nothing_changes_in_observe_mode_or_in_a_pause(start, mode, says):
    rig = start(mode)
    if mode == "act":
        rig.cli("pause")
    done = cli("ask", "7", "1h")
    assert done.status == 1 and says in done.err and not rig.queue.changes


def test_a_request_waits_for_a_gap_without_naming_the_job_in_its_way(start):
    rig = start()
    plan = {"planned_start": time.time() + 3000, "planned_nodes": ("n1",)}
    rig.add("424242", state="pending", user="bob", **plan)
    done = cli("ask", "7", "1h", "--wait")
    assert done.status == 1 and "waits for a gap, as other work is planned" in done.err
    shown = cli("status").out + cli("explain", "7").out + cli("explain", "7", "--json").out
    assert "seek 1h more" in shown and "no extra time yet" in shown
    assert "424242" not in shown + done.err and "bob" not in shown
    rig.queue.edit("424242", planned_start=None)
    wait_for(lambda: rig.queue.jobs["7"].limit_s == 7200, pause_s=0.05)


@pytest.mark.parametrize("duration", ["0", "2", "-1h", "soon", "99999d"])
def test_a_bad_duration_is_a_mistake_in_the_command_line(duration):
    assert cli("ask", "7", duration).status == 2
