import csv
import io
import json
import os
import pty
import subprocess
import sys

import pytest
from msgspec.structs import replace

from lastlap.admin.next_action import NextActions
from lastlap.cli.common.formatting import peak
from lastlap.core.wire.admin import AskJobs, JobRows
from tests.cli.rig import HOSTILE, Rig
from tests.plugin.stage import wait_for

RULES = '\n[[rules]]\nuser = "nobody"\nnever = true\n[[rules]]\nuser = "bob"\nuser_budget = 7\n'
LISTINGS = ("jobs", "decisions", "nodes", "models", "budgets")


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), settings=RULES + '[hook]\nstale = "1h"') as rig:
        rig.teach()
        rig.start("10", 4000, 0.9, limit_s=3720.0, user="bob", account="physics", cores=4)
        rig.start("9_2", 8000, 0.25, limit_s=3600.0, raw_id="21", name=HOSTILE, user=HOSTILE)
        rig.start("9_10", 2400, 0.25, limit_s=7200.0, raw_id="22", partition="long")
        rig.add("12345678_1000", raw_id="23", user="nobody", nodes=("n2",))
        rig.add("30", state="pending", name="café")
        rig.hook.cycle()
        rig.hook.cycle()
        yield rig


def ids(rig, *options):
    return [job["id"] for job in rig.ask("jobs", "--ended=0", *options)["jobs"]]


def test_jobs_gives_each_forecast_and_the_next_action(rig):
    jobs = {job["id"]: job for job in rig.ask("jobs")["jobs"]}
    assert jobs["9_10"]["remaining_s"] == pytest.approx(1800, rel=0.3)
    assert (jobs["9_10"]["app"], jobs["9_10"]["next_action"]) == ("packer", "leave")
    assert jobs["9_2"]["next_action"] == "refuse"
    assert jobs["12345678_1000"]["next_action"] == "refuse"
    assert (jobs["1"]["state"], jobs["1"]["next_action"]) == ("completed", None)
    assert jobs["30"].keys() >= {"id", "state", "app", "windows", "p_finish", "last_phase"}


def test_a_forecast_that_the_listing_had_no_time_for_is_not_shown_as_a_refusal(rig):
    answer = rig.admin.ask(AskJobs(partitions=frozenset({"long"})), JobRows)
    (row,), footing = answer.jobs, answer.footings["9_10"]
    foresee = NextActions(rig.config, False, None).next
    old, behind = replace(row, data_age_s=7200.0), replace(footing, outdated=True)
    assert (foresee(old, footing).action, foresee(old, behind).action) == ("refuse", "leave")
    assert foresee(replace(row, data_age_s=None), behind) is None


def test_jobs_are_filtered_and_sorted(rig):
    assert ids(rig) == ["9_2", "9_10", "10", "30", "12345678_1000"]
    assert ids(rig, "--user=bob") == ["10"]
    assert ids(rig, "--partition=long") == ["9_10"]
    assert ids(rig, "--node=n2") == ids(rig, "-w", "n[2-9],x") == ["12345678_1000"]
    assert ids(rig, "-u", "bob,nobody") == ["10", "12345678_1000"]
    assert "at most 10,000" in rig.cli("jobs", "-w", "n[1-99999999999]").err
    assert rig.cli("jobs", "-w", "n[1-").status == 2
    assert "9_2" in ids(rig, "--at-risk") and "9_10" not in ids(rig, "--at-risk")
    assert ids(rig, "--sort=left", "--reverse", "--node=n1") == ["9_2", "9_10", "10"]
    assert ids(rig, "--sort=deadline", "--reverse")[-1] == "30"


def test_pbs_array_tasks_are_listed_in_their_place_among_the_other_jobs(tmp_path):
    ordered = ["9.server", "17[2].server", "17[10].server", "18.server", "100.server"]
    with Rig(tmp_path) as rig:
        for job_id in reversed(ordered):
            rig.add(job_id, state="pending")
        rig.hook.cycle()
        assert ids(rig) == ordered


@pytest.mark.parametrize("command", [*LISTINGS, "explain 9_2", "explain 10"])
def test_a_table_fits_80_columns_and_keeps_names_as_text(rig, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    done = rig.cli(*command.split())
    assert done.status == 0 and len(done.out.splitlines()) > 1
    assert all(len(line) <= 80 and line.isprintable() for line in done.out.splitlines())


@pytest.mark.parametrize("command", LISTINGS)
def test_csv_is_rectangular_and_holds_no_formula(rig, command):
    header, *rows = csv.reader(io.StringIO(rig.cli(command, "--csv").out))
    assert rows and all(len(row) == len(header) for row in rows)
    assert not any(cell.startswith("=") for row in rows for cell in row)


def test_in_a_pipe_a_decision_is_one_line(rig, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    lines = rig.cli("decisions").out.splitlines()
    assert len(lines) == 1 + len(rig.ask("decisions")["decisions"])


def test_decisions_are_filtered(rig):
    def jobs(*options):
        return {decision["job"] for decision in rig.ask("decisions", *options)["decisions"]}

    assert jobs() == {"10", "12345678_1000"}
    assert jobs("--action=extend") == jobs("--user=bob") == jobs("10") == {"10"}
    assert jobs("--since=0") == set()
    assert "only the latest 1 " in rig.cli("decisions", "-n1").err and not rig.cli("decisions").err
    assert rig.ask("decisions", "-n1")["decisions"] == rig.ask("decisions")["decisions"][-1:]


def test_explain_names_the_rule_and_the_budgets(rig):
    answer = rig.ask("explain", "10")
    grants = [d for d in answer["decisions"] if d["action"] == "extend"]
    assert answer["rules"] == [2] and answer["cap_s"] == 930
    assert answer["budgets"][0] == {
        "payer": "user",
        "name": "bob",
        "spent_core_s": sum(grant["core_s"] for grant in grants),
        "budget_core_s": 7 * 3600,
    }
    assert rig.ask("explain", "12345678_1000")["mode"] == "never"


def test_explain_takes_a_raw_id_and_an_ended_job(rig):
    assert rig.ask("explain", "21")["id"] == "9_2"
    ended = rig.ask("explain", "3")
    assert ended["state"] == "completed" and ended["outlooks"] and ended["rates"]
    unknown = rig.cli("explain", "999")
    assert unknown.status == 1 and "no job '999'" in unknown.err


@pytest.mark.parametrize(
    ("channel", "value", "shown"),
    [
        ("task-clock", 3960, "4 cores"),
        ("read-bytes", 655_360, "655 kB/s"),
        ("rss-bytes", 999.7e6, "1 GB"),
        ("instructions", 2.5e9, "2.5 G/s"),
        ("task-clock", 4.0, "<0.1 cores"),
    ],
)
def test_a_sparklines_peak_has_its_unit(channel, value, shown):
    assert peak(channel, (None, value, 0.0)) == shown


def test_budgets_follow_the_rules(rig):
    rows = {(row["payer"], row["name"]): row for row in rig.ask("budgets")["budgets"]}
    bob = rows["user", "bob"]
    assert 0 < bob["spent_core_s"] == rows["account", "physics"]["spent_core_s"]
    assert bob["left_core_s"] == 7 * 3600 - bob["spent_core_s"]


def test_nodes_includes_those_that_run_a_job_with_no_daemon(rig):
    rig.report(node="n10", ahead_s=600, absent={"perf": "refused"})
    nodes = wait_for(lambda: (nodes := rig.ask("nodes")["nodes"])[2:] and nodes, pause_s=0.01)
    assert [(node["name"], node["jobs"]) for node in nodes] == [("n1", 3), ("n2", 1), ("n10", 0)]
    assert [node["state"] for node in nodes[1:]] == ["missing", "up"]
    assert "+10m" in rig.cli("nodes").out.splitlines()[-1]


def test_models_shows_what_pace_has_learned(rig):
    answer = rig.ask("models")
    assert answer["learned"] == {"packer": 3} and answer["bundles"][0]["version"]
    assert "packer (3 runs)" in rig.cli("models").out


def on_terminal(rig, *arguments, until=None, **variables):
    ours, theirs = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    command = [sys.executable, "-m", "lastlap", *arguments, "--config", rig.path]
    with subprocess.Popen(command, stdout=theirs, env=environment | variables) as process:
        os.close(theirs)
        shown = b""
        while not until(shown):
            shown += os.read(ours, 65536)
        process.terminate()
    os.close(ours)
    return shown


def test_colour_is_for_terminals_that_want_it(rig):
    def whole(shown):
        return b"12345678_1000" in shown

    assert b"\x1b[33m9_2 " in on_terminal(rig, "jobs", until=whole)
    assert b"\x1b" not in on_terminal(rig, "jobs", until=whole, NO_COLOR="1")


def test_watch_redraws_what_fits_the_screen(rig):
    shown = on_terminal(rig, "jobs", "--watch", until=lambda s: s.count(b"NEXT") > 1, LINES="6")
    assert shown.count(b"\x1b[H") >= 2 and b"2 of 8 jobs" in shown


def test_a_name_that_the_locale_cannot_write_is_escaped(rig, lastlap):
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "caf\\xe9" in lastlap("jobs", "--csv", "--config", rig.path, env=ascii_only).stdout


def test_json_is_one_object_whatever_the_names(rig):
    names = {job["name"] for job in json.loads(rig.cli("jobs", "--json").out)["jobs"]}
    assert HOSTILE in names


def test_explain_gives_one_reason_for_the_want_of_a_forecast(tmp_path):
    with Rig(tmp_path) as rig:
        rig.start("1", 4000, 0.02)
        doubt = rig.ask("explain", "1")["forecast"]["doubt"]
        text = " ".join(rig.cli("explain", "1").out.split())
    assert doubt and f"There is no forecast: {doubt}." in text
