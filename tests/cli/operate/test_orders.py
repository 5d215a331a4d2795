from unittest import mock

import pytest

from lastlap.cli.operate import orders
from lastlap.plugin.scheduler import Partition
from tests.cli.rig import Rig, cli


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path) as rig:
        rig.add("7", elapsed_s=100.0)
        rig.add("8", state="pending")
        rig.hook.cycle()
        yield rig


def test_a_manual_extension_is_applied_once_and_journalled_with_who_asked(rig, monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 0)
    monkeypatch.setenv("SUDO_USER", "carol")
    rig.keep_cycling()
    done = rig.cli("extend", "7", "2h")
    assert done.status == 0 and "extend to 3h" in done.out
    (decision,) = rig.ask("decisions")["decisions"]
    assert decision["applied"] and decision["by"].startswith("carol@")
    assert rig.queue.changes == [("set_limit", "7", 10_800)]


def test_a_new_limit_is_shown_before_the_hook_has_read_it_back(rig):
    rig.cli("extend", "7", "10m", "--no-wait")
    rig.hook.cycle()
    assert rig.ask("explain", "7")["limit_s"] == rig.ask("jobs")["jobs"][0]["limit_s"] == 4200
    assert "Someone else" not in rig.cli("explain", "7").out


def test_an_order_that_the_hook_refuses_fails_with_the_reason(rig):
    rig.queue.site["partitions"] = {"main": Partition(max_s=3600)}
    rig.keep_cycling()
    done = rig.cli("extend", "7", "30m")
    assert done.status == 1 and "partition main allows at most" in done.err
    assert not rig.queue.changes


def test_each_of_one_administrators_orders_reports_its_own_outcome(rig, monkeypatch):
    rig.queue.site["partitions"] = {"main": Partition(max_s=7200)}
    rig.cli("extend", "7", "600m", "--no-wait")
    monkeypatch.setattr(
        orders, "time", mock.Mock(monotonic=float, sleep=lambda _: rig.hook.cycle())
    )
    done = rig.cli("extend", "7", "1m")
    assert done.status == 0 and "extend to 1h1m" in done.out
    assert [d["action"] for d in rig.ask("decisions")["decisions"]] == ["refuse", "extend"]


def test_an_order_is_refused_while_an_equal_one_waits(rig):
    assert rig.cli("extend", "7", "10m", "--no-wait").status == 0
    again = rig.cli("extend", "7", "10m", "--no-wait")
    assert again.status == 1 and "still waiting" in again.err
    rig.hook.cycle()
    rig.hook.cycle()
    assert rig.queue.changes == [("set_limit", "7", 4200)]
    assert rig.cli("extend", "7", "10m", "--no-wait").status == 0


def test_explain_shows_a_jobs_orders_until_the_hook_takes_them(rig):
    rig.cli("extend", "7", "10m", "--no-wait")
    rig.cli("exempt", "8", "--no-wait")
    assert "extend by 10m, from" in rig.cli("explain", "7").out
    assert [order["action"] for order in rig.ask("explain", "8")["orders"]] == ["exempt"]
    rig.hook.cycle()
    assert "Waiting orders" not in rig.cli("explain", "7").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("8 5m", "pending"), ("9 5m", "no job '9'"), ("7 0s", "above zero"), ("7 30", "duration")],
)
def test_an_order_that_cannot_work_is_refused_at_once(rig, arguments, cause):
    done = rig.cli("extend", *arguments.split())
    assert done.status and cause in done.err
    assert not rig.hook.cycle()


def test_a_pause_stops_even_manual_extensions_until_resume(rig):
    rig.keep_cycling()
    assert rig.cli("pause").status == 0 and "already" in rig.cli("pause").out
    assert rig.ask("jobs")["paused"]
    assert "would extend" in rig.cli("extend", "7", "5m").err and not rig.queue.changes
    rig.cli("resume")
    assert rig.cli("extend", "7", "5m").status == 0
    actions = [decision["action"] for decision in rig.ask("decisions")["decisions"]]
    assert actions == ["pause", "extend", "resume", "extend"]


def test_an_exempt_job_is_shown_as_left_alone(rig):
    assert rig.cli("exempt", "7", "--no-wait").status == 0
    assert [decision.action for decision in rig.hook.cycle()] == ["exempt"]
    assert "left alone" in " ".join(rig.cli("explain", "7").out.partition("Next:")[2].split())[:80]


def test_a_personal_key_signs_the_journal(rig, tmp_path, monkeypatch):
    cli("keys", "add", "admin", "dora", "-o", tmp_path / "dora", "--config", rig.path)
    rig.controller.server.reload_keys()
    monkeypatch.setenv("LASTLAP_KEYS", str(tmp_path / "dora"))
    rig.cli("pause")
    assert rig.ask("decisions")["decisions"][0]["by"].startswith("dora (")
