"""A real hook and a real controller are restarted, also under clocks that are wrong."""

import secrets
from contextlib import ExitStack

import pytest

from lastlap.core.decisions import Decision
from lastlap.core.keys import create_keys
from lastlap.core.wire import admin, hook
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.service import open_controller
from lastlap.plugin.hook.cycle import Hook
from tests.daemon.controller.site import windows_of
from tests.paced import paced
from tests.plugin.stage import MemoryScheduler, configured

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
SETTINGS = """
state = "{folder}/state"
keys = "{folder}/keys"
controller.listen = "ipc://@lastlap-test-{token}"
budgets = {{ user = 0.05, window = "7d" }}
extend = {{ mode = "act", on_unknown = "grace" }}
"""
TABLES = ("decisions", "attempts", "runs", "past_jobs")


class Hosts(ExitStack):
    """The scheduler's clock is `queue.now`. One extension uses up a user's budget."""

    def __init__(self, folder):
        super().__init__()
        self.config = configured(folder, SETTINGS.format(folder=folder, token=secrets.token_hex(8)))
        create_keys(self.config.keys)
        self.queue = MemoryScheduler()
        self.queue.now = 1.8e9
        self.hook_ahead_s, self.submitted = 0, 0
        self.start_controller()
        self.start_hook()

    def now(self):
        return self.queue.now + self.ahead_s

    def start_controller(self, ahead_s=0, after_s=0, killed=False):
        if killed:
            self.controller.db.rollback()
        self.close()
        self.queue.advance(after_s)
        self.ahead_s = ahead_s
        self.controller = self.enter_context(open_controller(self.config, self.now))
        self.controller.turn(0)

    def start_hook(self):
        with self.controller.db as db:
            db.execute("UPDATE lease SET for_s = 0")
        self.hook = Hook(self.config, self.queue, self, lambda: self.queue.now + self.hook_ahead_s)

    def ask(self, request, kind=None, timeout_s=None):
        return self.controller.dispatcher.answer(request, self.now())

    def wait(self, seconds):
        """The controller does its chores, which after an hour include pruning."""
        self.queue.advance(seconds)
        self.hook.cycle()
        self.controller.turn(0)

    def submit(self, **fields):
        self.submitted += 1
        self.queue.add(str(self.submitted), **fields)
        self.hook.cycle()
        return self.queue.jobs[str(self.submitted)]

    def extends(self, user="ann"):
        job = self.submit(user=user)
        # It uses all that it got, since the rest would be returned to the budget.
        self.queue.edit(job.id, state="failed", end=self.queue.now, elapsed_s=job.limit_s)
        self.wait(15)
        self.wait(15)
        return job.limit_s > 3600

    def finish_a_run(self):
        job = self.submit(elapsed_s=0, user="cat")
        self.queue.advance(10)
        for window in windows_of(paced(10), job, self.now() - 10):
            report = Report(node="n1", sent_at=self.now(), windows=(window,))
            self.controller.dispatcher.joiner.take(report, b"n1", self.now())
            self.controller.dispatcher.joiner.work(self.now(), 1)
        self.queue.edit(job.id, state="completed", end=self.queue.now)
        self.wait(0)
        self.wait(15)

    def records(self):
        count = "SELECT count(*) FROM {}"
        return [self.controller.db.execute(count.format(table)).fetchone()[0] for table in TABLES]


@pytest.fixture
def hosts(tmp_path):
    with Hosts(tmp_path) as hosts:
        yield hosts


@pytest.mark.parametrize("controller_too", [False, True])
def test_a_cut_made_while_the_hook_is_down_stands(hosts, monkeypatch, controller_too):
    monkeypatch.setattr("lastlap.daemon.controller.jobs.queue_sync.MAX_JOBS", 2, raising=False)
    jobs = [hosts.submit(limit_s=7200, elapsed_s=100) for _ in range(5)]
    if controller_too:
        hosts.start_controller(killed=True)
    hosts.start_hook()
    for job in jobs:
        hosts.queue.edit(job.id, limit_s=3600)
    hosts.wait(3400)
    assert hosts.queue.changes == []


def test_an_attempt_requeued_while_both_are_down_is_archived_as_requeued(hosts):
    job = hosts.submit(elapsed_s=100)
    hosts.start_controller(killed=True)
    hosts.start_hook()
    hosts.queue.send_back(job.id)
    hosts.wait(15)
    hosts.wait(15)
    (ending,) = hosts.ask(admin.AskEndings(since=0, until=2e9)).endings
    assert ending.job.state == "requeued"


def test_the_decisions_on_a_waiting_job_outlast_a_restart_with_no_hook(hosts):
    job = hosts.submit(state="pending")
    hosts.ask(admin.PlaceOrder(id=job.id, action="exempt", by="root"))
    hosts.wait(100 * DAY)
    hosts.wait(100 * DAY)
    hosts.start_controller()
    hosts.queue.advance(2 * HOUR)
    hosts.controller.turn(0)
    assert [d.action for d in hosts.ask(admin.AskDecisions()).decisions] == ["exempt"]


@pytest.mark.parametrize("wrong", ["controller", "hook", "controller and hook"])
@pytest.mark.parametrize("by_s", [-2 * YEAR, -100 * DAY, 100 * DAY, 5 * YEAR])
def test_budgets_and_records_age_truly_under_a_wrong_clock_and_after_it(hosts, wrong, by_s):
    def set_clocks(ahead_s):
        hosts.hook_ahead_s = ahead_s if "hook" in wrong else 0
        if "controller" in wrong:
            hosts.start_controller(ahead_s, after_s=60)

    hosts.finish_a_run()
    assert hosts.extends("ann")
    for ahead_s, user in ((by_s, "bob"), (0, "dan")):
        before = hosts.records()
        set_clocks(ahead_s)
        hosts.wait(2 * HOUR)
        assert hosts.records() == before
        assert not hosts.extends("ann")
        assert hosts.extends(user)
        hosts.finish_a_run()
    learned = hosts.records()[2]
    assert learned >= 2
    assert not hosts.extends("bob")
    assert len(hosts.ask(admin.AskBudgets(7 * DAY)).drawn) == 3
    hosts.wait(6 * DAY)
    assert not any(map(hosts.extends, ("ann", "bob")))
    hosts.wait(DAY)
    assert all(map(hosts.extends, ("ann", "bob")))
    hosts.queue.jobs.clear()
    hosts.wait(91 * DAY)
    assert hosts.records()[:3] == [0, 0, learned]


@pytest.mark.parametrize("by_s", [-2 * YEAR, 5 * YEAR])
def test_a_host_that_also_runs_the_scheduler_boots_years_out_and_loses_nothing(hosts, by_s):
    hosts.finish_a_run()
    assert hosts.extends()
    for jump_s in (by_s, -by_s):
        before = hosts.records()
        hosts.queue.jobs.clear()
        hosts.start_controller(after_s=jump_s)
        assert not hosts.extends()
        hosts.wait(2 * HOUR)
        assert hosts.records() == [n + new for n, new in zip(before, (1, 1, 0, 1), strict=True)]


def test_elapsed_times_counted_by_the_same_wrong_clock_confirm_no_outage(hosts):
    assert hosts.extends()
    job = hosts.submit(limit_s=30 * DAY, elapsed_s=100)
    hosts.hook_ahead_s = 100 * DAY
    hosts.start_controller(100 * DAY)
    hosts.queue.edit(job.id, elapsed_s=100 * DAY)
    hosts.wait(0)
    assert [each.name for each in hosts.ask(admin.AskBudgets(7 * DAY)).drawn] == ["ann"]


@pytest.mark.parametrize("ahead_s", [0, -2 * YEAR, 5 * YEAR])
@pytest.mark.parametrize(("outage_s", "freed"), [(6 * DAY, False), (8 * DAY, True)])
def test_a_real_outage_ages_the_budgets(hosts, outage_s, freed, ahead_s):
    assert hosts.extends()
    hosts.start_controller(ahead_s, after_s=outage_s, killed=True)
    hosts.wait(15)
    hosts.start_controller(ahead_s)
    assert hosts.extends() == freed


def test_a_charge_made_before_the_outage_is_confirmed_is_not_aged_by_it(hosts):
    hosts.extends("bob")
    hosts.start_controller(after_s=8 * DAY)
    hosts.ask(hook.Lease(holder="first", for_s=0))
    charge = {"job": "9", "attempt": "9@9", "reason": "So.", "user": "ann", "core_s": 180.0}
    inherited = Decision(time=hosts.now(), action="inherit", **charge)
    hosts.ask(hook.AppendDecisions(holder="first", decisions=(inherited,)))
    assert not hosts.extends()
