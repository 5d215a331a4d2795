"""Today's controller and hook take over from release 5d015ba: its database, keys and bundle."""

import gzip
import secrets
import shutil
import threading
from contextlib import ExitStack

import msgpack
import msgspec
import pytest
import zmq
from msgspec.structs import replace

from lastlap.core.config import load_config
from lastlap.core.jobs import Job
from lastlap.core.keys import load_credentials
from lastlap.core.profile_files import read_profile
from lastlap.core.wire import admin, codec
from lastlap.core.wire.client import Client
from lastlap.core.wire.hook import AskForecasts, Forecasts, SnapshotChunk, Synced
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.service import open_controller
from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.scheduler import Marker
from tests.daemon.controller.site import windows_of
from tests.plugin.stage import MemoryScheduler, wait_for
from tests.released.files import RELEASED, cut_to, frames, plain, recorded
from tests.shipped import CORPUS

QUEUE = recorded("queue.json")
KINDS = {kind.__struct_config__.tag: kind for kind in codec.Message.__subclasses__()}
#: These are worked out when asked for, by whichever models the release has.
COMPUTED = {"remaining_s", "remaining_low_s", "remaining_high_s", "p_finish", "last_phase"}
COMPUTED |= {"footing", "footings", "bundles", "term"}


class Upgraded(ExitStack):
    def __init__(self, folder, **settings):
        super().__init__()
        shutil.copytree(RELEASED / "keys", folder / "keys")
        shutil.copy(RELEASED / "lastlap.toml", folder)
        (folder / "state").mkdir()
        database = gzip.decompress((RELEASED / "lastlap.db.gz").read_bytes())
        (folder / "state/lastlap.db").write_bytes(database)
        config = load_config(folder / "lastlap.toml")
        listen = f"ipc://@lastlap-test-{secrets.token_hex(8)}"
        self.config = replace(
            config, controller=replace(config.controller, listen=listen, **settings)
        )
        self.queue = MemoryScheduler()
        self.queue.now = QUEUE["now"]
        self.queue.jobs = {job["id"]: msgspec.convert(job, Job) for job in QUEUE["jobs"]}
        self.queue.markers = {name: Marker(**each) for name, each in QUEUE["markers"].items()}
        controller = self.enter_context(open_controller(self.config, lambda: self.queue.now))
        stop = threading.Event()
        thread = threading.Thread(target=controller.run, args=[stop])
        thread.start()
        self.callback(thread.join)
        self.callback(stop.set)
        self.node, self.hook, self.admin = (
            self.enter_context(Client(listen, load_credentials(config.keys, role), 60))
            for role in ("node", "hook", "admin")
        )

    def explain(self, job_id):
        return self.admin.ask(admin.AskExplanation(job_id), admin.Explanation)


@pytest.fixture
def site(tmp_path):
    with Upgraded(tmp_path) as upgraded:
        yield upgraded


def stored(value):
    if isinstance(value, list):
        return list(map(stored, value))
    if not isinstance(value, dict):
        return value
    running = value.get("row", {}).get("state") == "running"
    left_out = COMPUTED | {"forecast", "outlooks"} if running else COMPUTED
    return {key: stored(each) for key, each in value.items() if key not in left_out}


def test_the_database_gives_the_answers_that_it_gave(site):
    for exchange in recorded("answers.json"):
        request = msgspec.convert(exchange["request"], KINDS[exchange["request"]["type"]])
        client = site.hook if exchange["request"]["type"] in ("AskLedger", "Lease") else site.admin
        then = stored(exchange["answer"])
        assert cut_to(then, plain(client.ask(request, KINDS[then["type"]]))) == then


def test_a_running_job_is_forecast_from_its_stored_readings_and_the_learned_runs(site):
    # It has run for 1,185 s of 1,410 s.
    assert site.explain("6").row.remaining_s == pytest.approx(225, rel=0.2)


def test_the_hook_carries_on_with_the_extension_the_order_and_the_history(site):
    site.queue.advance(90)  # The old hook's lease runs out.
    hook = Hook(site.config, site.queue, site.hook, lambda: site.queue.now)
    made = {(d.job, d.action): d for d in hook.cycle()}
    assert made["7", "exempt"].by == "root"
    assert site.explain("6").row.requested_s == 1200
    drawn = site.admin.ask(admin.AskBudgets(30 * 86400), admin.Budgets).drawn
    spent = 7200 + sum(decision.core_s for decision in made.values())
    assert {each.name: each.core_s for each in drawn}["ann"] == spent
    # Its owner's twelve imported jobs ran for 550 to 561 s.
    remaining_s = wait_for(
        lambda: site.explain("8").row.remaining_s, each=lambda: site.queue.advance(1), pause_s=0.02
    )
    assert 400 < remaining_s < 900


def test_a_released_node_daemon_is_heard(site):
    reports = [msgpack.unpackb(frame)[2] for frame in frames("node.msgpack")]
    windows = [window for report in reports for window in report["windows"]]
    site.queue.add("9", elapsed_s=4.0, uid=windows[0]["uid"])
    site.hook.ask(SnapshotChunk(read_at=site.queue.now, jobs=(site.queue.jobs["9"],)), Synced)
    site.node.socket.poll(60_000, zmq.POLLOUT)
    for frame in frames("node.msgpack"):
        site.node.socket.send(frame)
    wait_for(lambda: site.explain("9").row.windows == len(windows), pause_s=0.02)
    assert site.explain("9").row.app == "pack.py"
    (heard,) = site.admin.ask(admin.AskNodes(), admin.Nodes).nodes
    assert (heard.name, heard.state, heard.absent) == ("n1", "up", reports[0]["absent"])


def test_a_site_bundle_forecasts_with_all_its_parts(tmp_path):
    profile = read_profile(min(CORPUS.glob("xz-large-*")))
    with Upgraded(tmp_path, bundles=(RELEASED / "bundle",)) as site:
        site.queue.add("9", elapsed_s=0.0, user=profile.user)
        job = site.queue.jobs["9"]
        site.hook.ask(SnapshotChunk(read_at=site.queue.now, jobs=(job,)), Synced)
        windows = windows_of(profile, job, job.start, 0.6)
        windows = tuple(replace(window, mica=profile.mica) for window in windows)
        site.queue.advance(windows[-1].ages_s[-1])
        report = Report(node="n1", sent_at=site.queue.now, windows=windows, machine=profile.machine)
        assert site.node.send(report, wait_s=60)
        wait_for(lambda: site.explain("9").row.windows == len(windows), pause_s=0.02)
        forecast = site.hook.ask(AskForecasts(attempts=(job.attempt,)), Forecasts).forecasts
    forecast = forecast[job.attempt]
    assert {"last phase", "equation"} <= {each.source for each in forecast.sources if each.answered}
    assert forecast.bundle == recorded("bundle/manifest.json")["version"]
    assert forecast.remaining_s() == pytest.approx(0.4 * profile.duration_s, rel=0.5)
