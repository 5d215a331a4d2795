"""The controller's guards, over its real socket."""

import secrets
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from unittest import mock

import msgspec
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from zmq.utils.monitor import parse_monitor_message as parse

from lastlap.core.config import Config
from lastlap.core.config.controller import ControllerConfig
from lastlap.core.decisions import Decision
from lastlap.core.errors import LastlapError
from lastlap.core.jobs import Job
from lastlap.core.keys import add_key, create_keys, load_credentials, revoke_key
from lastlap.core.machine import Machine
from lastlap.core.wire import admin, codec, hook, owner
from lastlap.core.wire.client import Client
from lastlap.core.wire.codec import Refusal
from lastlap.core.wire.history import ImportJobs
from lastlap.core.wire.node import MAX_WINDOWS, Report
from lastlap.daemon.controller import server, service
from lastlap.daemon.controller.service import open_controller
from tests.daemon.controller.site import reread, windows_of
from tests.damage import damaged
from tests.paced import paced

NOW = 1_700_000_000.0
JOB = Job(id="7", raw_id="7", state="running", uid=5, start=NOW - 60, elapsed_s=60, nodes=("n1",))
ENDED = replace(JOB, id="8", raw_id="8", state="completed", end=NOW, limit_s=600.0, user="ann")
WINDOWS = windows_of(paced(60), JOB, JOB.start)


@pytest.mark.parametrize(("near", "joined"), [(True, 0), (False, 1)])
def test_only_forecasts_near_a_decision_go_before_waiting_windows(
    listener, monkeypatch, near, joined
):
    monkeypatch.setattr(service, "_JOINED", 0)
    monkeypatch.setattr(service, "_JOINED_IF_BEHIND", 0)
    client = listener.connect("hook")
    listener.ask(client, hook.SnapshotChunk(read_at=NOW, jobs=(JOB,)))
    listener.dispatcher.joiner.take(SAMPLES["node"][0], b"n1", NOW)
    listener.ask(client, hook.AskForecasts(attempts=(JOB.attempt,), near=near))
    assert listener.dispatcher.attempts.get(JOB.attempt).windows == joined


INTENT = Decision(time=NOW, job="7", attempt=JOB.attempt, action="extend", reason="So.", core_s=1.0)
SAMPLES = {
    "node": [Report(node="n1", sent_at=NOW, windows=(WINDOWS[0],), machine=Machine())],
    "hook": [
        hook.Lease(holder="a", for_s=60),
        hook.SnapshotChunk(read_at=NOW, jobs=(JOB, ENDED)),
        hook.AskForecasts(attempts=(JOB.attempt,), near=True),
        hook.AppendDecisions(holder="a", decisions=(replace(INTENT, pending=True),), orders=(1,)),
        hook.CloseDecisions(holder="a", outcomes=(hook.Outcome(1),)),
        hook.AskLedger(raw_ids=("7",)),
        hook.AskStarted(),
        hook.AskUsage(payer="user", names=("ann",), window_s=60),
        hook.AskSpent(payer="user", names=("ann",), window_s=60),
    ],
    "login": [
        owner.Vouched(uid=5, user="", node=None, request=request)
        for request in (
            owner.AskOwnJobs(),
            owner.AskOwnExplanation("7"),
            owner.AskTime(id="7", extra_s=60),
            owner.AskTimeOutcome("7", 1),
        )
    ],
    "admin": [
        admin.AskJobs(),
        admin.AskExplanation("7"),
        admin.AskDecisions(within_s=60),
        admin.AskEndings(since=0, until=2 * NOW),
        admin.PlaceOrder(id="7", action="extend", by="root", extra_s=60),
        admin.SetPaused(False, "root"),
        admin.ResetTrust(user="ann", by="root"),
        ImportJobs((ENDED,)),
    ],
}


class Listener(ExitStack):
    """A controller that turns only when the test waits for something."""

    def __init__(self, folder):
        super().__init__()
        self.keys = folder / "keys"
        create_keys(self.keys)
        settings = ControllerConfig(listen=f"ipc://@lastlap-test-{secrets.token_hex(8)}")
        self.config = Config(scheduler="slurm", state=folder, keys=self.keys, controller=settings)
        self.now = NOW
        self.controller = self.enter_context(open_controller(self.config, lambda: self.now))
        self.refused, self.dispatcher = self.controller.server.refused, self.controller.dispatcher
        self.controller.turn(0)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            self.controller.turn(0.001)

    def connect(self, role, keys=None):
        credentials = load_credentials(keys or self.keys, role)
        return self.enter_context(Client(self.config.address, credentials))

    def send(self, client, *frames):
        self.until(lambda: client.socket.poll(0, zmq.POLLOUT))
        client.socket.send_multipart(
            [frame if isinstance(frame, bytes) else codec.encode(frame) for frame in frames]
        )

    def ask(self, client, *frames):
        """The answer, untyped."""
        self.send(client, *frames)
        self.until(lambda: client.socket.poll(0))
        return msgspec.msgpack.decode(client.socket.recv())[2]

    def refusal(self, client, *frames):
        return msgspec.convert(self.ask(client, *frames), Refusal).reason


@pytest.fixture
def listener(tmp_path):
    with Listener(tmp_path) as listener:
        yield listener


def test_an_unknown_key_is_refused_until_it_is_accepted(listener, tmp_path, monkeypatch):
    monkeypatch.setattr("lastlap.core.wire.client.REDIAL_S", 0.5)
    add_key(listener.keys, "node", "n1", tmp_path / "n1")
    client = listener.connect("node", tmp_path / "n1")
    listener.until(lambda: listener.refused["key"])
    assert not client.send(SAMPLES["node"][0])
    assert not listener.dispatcher.joiner.nodes
    listener.now += 60
    listener.until(lambda: client.send(SAMPLES["node"][0]) and listener.dispatcher.joiner.nodes)


def test_a_folder_of_keys_that_cannot_be_read_does_not_hold_up_a_revocation(listener, caplog):
    client, nodes = listener.connect("admin"), listener.keys / "authorized/node"
    listener.ask(client, admin.AskStatus())
    nodes.rename(listener.keys / "aside")
    nodes.touch()
    revoke_key(listener.keys, "admin", "any")
    listener.now += 60
    listener.send(client, admin.SetPaused(True, "revoked"))
    listener.until(lambda: listener.refused["key"] or listener.dispatcher.journal.paused)
    assert not listener.dispatcher.journal.paused and "cannot read the node keys" in caplog.text

    nodes.unlink()
    (listener.keys / "aside").rename(nodes)
    listener.now += 60
    listener.controller.turn(0)
    listener.send(listener.connect("node"), SAMPLES["node"][0])
    listener.until(lambda: listener.dispatcher.joiner.nodes)


def test_the_round_of_forecasts_waits_until_every_message_has_been_read(listener, monkeypatch):
    steps = []
    monkeypatch.setattr(listener.dispatcher.rounds, "step", lambda now, *_: steps.append(now))
    listener.now += 1
    listener.controller.server.drained = False
    listener.controller.turn(0)
    assert steps == []
    listener.controller.turn(0)
    assert steps == [listener.now]


def test_a_client_without_encryption_is_not_heard(listener):
    with zmq.Context.instance().socket(zmq.DEALER) as plain, plain.get_monitor_socket() as events:
        plain.linger = 0
        plain.connect(listener.config.address)
        plain.send(codec.encode(admin.SetPaused(True, "nobody")), zmq.NOBLOCK)
        ended = zmq.EVENT_DISCONNECTED
        listener.until(lambda: events.poll(0) and parse(events.recv_multipart())["event"] == ended)
        plain.disable_monitor()
    assert not listener.dispatcher.journal.paused


def test_a_revoked_key_is_cut_off_in_mid_connection(listener):
    client = listener.connect("admin")
    assert listener.ask(client, admin.AskStatus())["type"] == "Status"
    revoke_key(listener.keys, "admin", "any")
    listener.now += 60
    listener.controller.turn(0)
    listener.send(client, admin.SetPaused(True, "former staff"))
    listener.until(lambda: listener.refused["key"])
    assert not listener.dispatcher.journal.paused


def test_a_revocation_is_logged_and_the_node_is_told(listener, caplog):
    client = listener.connect("node")
    listener.send(client, SAMPLES["node"][0])
    listener.until(lambda: listener.dispatcher.joiner.nodes)
    revoke_key(listener.keys, "node", "any")
    listener.now += 6
    listener.controller.turn(0)
    assert "the node key any is no longer accepted" in caplog.text
    assert "has been revoked" in listener.refusal(client, SAMPLES["node"][0])


@pytest.mark.parametrize("role", SAMPLES)
def test_a_key_can_send_only_its_own_roles_messages(listener, role):
    client = listener.connect(role)
    others = [message for other in SAMPLES if other != role for message in SAMPLES[other]]
    for message in others:
        assert f"the {role} key any" in listener.refusal(client, message)
    vouching = len(SAMPLES["login"]) * (role == "node")
    assert listener.refused == Counter(format=len(others) - vouching, node=vouching)
    assert not (
        listener.dispatcher.answer(admin.AskDecisions(), NOW).decisions
        or len(listener.dispatcher.attempts)
        or listener.dispatcher.joiner.nodes
    )


def test_a_node_cannot_report_on_a_job_that_it_does_not_hold(listener, tmp_path):
    add_key(listener.keys, "node", "n2", tmp_path / "n2")
    listener.controller.server.reload_keys()
    listener.ask(listener.connect("hook"), hook.SnapshotChunk(read_at=NOW, jobs=(JOB,)))
    client, (report,) = listener.connect("node", tmp_path / "n2"), SAMPLES["node"]
    assert "it spoke for n1" in listener.refusal(client, report)
    listener.send(client, replace(report, node="n2"))
    listener.until(lambda: "n2" in listener.dispatcher.joiner.nodes)
    assert listener.dispatcher.attempts.get(JOB.attempt).windows == 0
    listener.send(listener.connect("node"), report)
    listener.until(lambda: listener.dispatcher.attempts.get(JOB.attempt).windows)


def report_with(**fields):
    return Report(node="n1", sent_at=NOW, windows=(replace(WINDOWS[0], **fields),))


def report_of(ages_s, rows=None):
    return report_with(readings=reread(WINDOWS[0], ages_s, rows).readings)


def nested(head):
    return head + b"\x91" * 500_000 + b"\xc0"


NAN, INF = float("nan"), float("inf")
BAD = {
    "oversized": ("node", "size", [b"x" * (codec.MAX_MESSAGE_BYTES + 1)]),
    "thrice the size": ("node", "size", [b"x" * (3 << 20)]),
    "long machine": (
        "node",
        "format",
        [Report(node="n", sent_at=0, machine=Machine(cpu="x" * 999))],
    ),
    "many frames": ("node", "frames", [b"x"] * 5000),
    "empty": ("node", "format", [b""]),
    "nested": ("node", "format", [nested(b"\x93\x01\x00")]),
    "nested in an unknown field": ("admin", "format", [nested(b"\x93\x01\x00\x81\xa1x")]),
    "claims to be long": ("node", "format", [b"\x93\x01\x00\xdd\xff\xff\xff\xff"]),
    "newer": ("hook", "format", [msgspec.msgpack.encode((2, 0, {"type": "Lease"}))]),
    "endless reading": ("node", "format", [report_of(range(6), ((INF,) * 6,) * 6)]),
    "negative reading": ("node", "format", [report_of(range(6), ((NAN, -1) * 3,) * 6)]),
    "endless age": ("node", "format", [report_of((0, 1, 2, 3, 4, INF))]),
    "nan age": ("node", "format", [report_of([NAN])]),
    "falling ages": ("node", "format", [report_of((0, 1, 2, 3, 5, 4))]),
    "no readings": ("node", "format", [report_of([])]),
    "many readings": ("node", "format", [report_of(range(33), ((0,) * 6,) * 33)]),
    "ragged": ("node", "format", [report_with(channels=("a", "b", "c"))]),
    "text for a number": ("node", "format", [report_with(uid="root")]),
    "long name": ("node", "format", [report_with(app="x" * 129)]),
    "many windows": ("node", "format", [Report(node="n", sent_at=0, windows=WINDOWS[:1] * 257)]),
    "nan job": (
        "hook",
        "format",
        [hook.SnapshotChunk(read_at=NOW, jobs=(replace(JOB, elapsed_s=NAN),))],
    ),
    "endless grant": (
        "hook",
        "format",
        [hook.AppendDecisions(holder="", decisions=(replace(INTENT, core_s=INF),))],
    ),
    "huge serial": (
        "hook",
        "format",
        [hook.CloseDecisions(holder="", outcomes=(hook.Outcome(2**63),))],
    ),
}


@pytest.mark.parametrize(("role", "cause", "frames"), BAD.values(), ids=BAD)
def test_a_bad_message_is_refused_and_counted_and_the_next_is_served(listener, role, cause, frames):
    client = listener.connect(role)
    assert len(listener.refusal(client, *frames)) < 300
    assert listener.refused == {cause: 1}
    listener.send(client, SAMPLES[role][0])
    listener.until(lambda: listener.dispatcher.joiner.nodes or client.socket.poll(0))
    assert listener.refused == {cause: 1}


def test_a_far_oversized_message_is_not_even_read(listener):
    client = listener.connect("node")
    with client.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as events:
        listener.send(client, b"x" * (server.CUT_OFF_BYTES + 1))
        listener.until(lambda: events.poll(0))
        client.socket.disable_monitor()
    listener.until(lambda: client.send(SAMPLES["node"][0]) and listener.dispatcher.joiner.nodes)


def test_a_flooding_node_is_held_to_its_rate_and_starves_nobody(listener, monkeypatch):
    monkeypatch.setattr(server, "RATE_S", 3600)
    flooder, honest, asker = (
        listener.connect("node"),
        listener.connect("node"),
        listener.connect("hook"),
    )
    listener.ask(asker, hook.SnapshotChunk(read_at=NOW, jobs=(JOB,)))
    flood = Report(node="n2", sent_at=NOW, windows=(replace(WINDOWS[0], key="9"),) * MAX_WINDOWS)
    frame, floods = codec.encode(flood), 0
    for count, window in enumerate(WINDOWS[:5], 1):
        while flooder.socket.poll(0, zmq.POLLOUT):
            flooder.socket.send(frame)
            floods += 1
        listener.send(honest, Report(node="n1", sent_at=NOW, windows=(window,)))
        listener.until(lambda: listener.dispatcher.attempts.get(JOB.attempt).windows == count)  # noqa: B023
        assert listener.ask(asker, SAMPLES["hook"][0])["type"] == "Standing"
    allowed = server.RATE_BYTES // (server.WINDOW_BYTES * MAX_WINDOWS)
    listener.until(lambda: listener.refused["rate"] == floods - allowed)
    assert listener.dispatcher.joiner.counts["dropped"] == 0


def test_a_nodes_own_key_has_one_rate_for_all_its_connections(listener, tmp_path, monkeypatch):
    monkeypatch.setattr(server, "RATE_S", 3600)
    monkeypatch.setattr(server, "RATE_BYTES", 3 * server.WINDOW_BYTES)
    add_key(listener.keys, "node", "n1", tmp_path / "n1")
    listener.controller.server.reload_keys()
    for _ in range(5):
        listener.send(listener.connect("node", tmp_path / "n1"), Report(node="n1", sent_at=NOW))
    listener.until(lambda: listener.refused["rate"] == 2)


def test_a_node_that_goes_while_its_reports_are_held_back_sends_no_ping_to_abort_on(listener):
    client, (report,) = listener.connect("node"), SAMPLES["node"]
    # Pings would come only after many seconds, and the abort would take pytest with it.
    assert client.socket.heartbeat_ivl == 0
    listener.until(lambda: client.send(report))
    while client.send(report):
        pass
    client.close()
    assert listener.ask(listener.connect("admin"), admin.AskStatus())["type"] == "Status"


def test_a_second_controller_on_the_same_port_says_so(tmp_path):
    create_keys(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as first:
        listen = f"127.0.0.1:{first.getsockname()[1]}"
        with pytest.raises(LastlapError, match=f"cannot listen on {listen}: Address already in"):
            server.Server(listen, tmp_path)


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    with Listener(tmp_path_factory.mktemp("fuzz")) as listener:
        yield listener, {role: listener.connect(role) for role in SAMPLES}


_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers(-(2**63), 2**64 - 1)
    | st.sampled_from([0, -1, 1e300, -1e300, 1e12, "", "7", "\0", "@", "pending", "timeout"])
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=3,
)


@st.composite
def altered(draw, message):
    """Still msgpack, with one value anywhere in it replaced."""
    tree = node = msgspec.msgpack.decode(msgspec.msgpack.encode(message))
    while True:
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key]):
            node[key] = draw(_VALUES)
            return msgspec.msgpack.encode((codec.WIRE_VERSION, 0, tree))
        node = node[key]


@pytest.mark.fuzz
@pytest.mark.parametrize("role", SAMPLES)
@given(data=st.data())
def test_no_damaged_message_breaks_the_controller_or_what_it_has_stored(clients, role, data):
    listener, client = clients[0], clients[1][role]
    message = data.draw(st.sampled_from(SAMPLES[role]))
    listener.now += 1
    with mock.patch.object(listener.controller, "_log_failure", side_effect=AssertionError):
        listener.send(client, data.draw(altered(message) | damaged(codec.encode(message))))
        # The refusal of a marked message shows that all before it have been dealt with.
        listener.send(client, codec.encode(codec.Done(), 2**40))
        listener.until(
            lambda: client.socket.poll(0) and codec.open_envelope(client.socket.recv())[0] == 2**40
        )
        for request in (SAMPLES["hook"][0], admin.AskJobs(), admin.AskDecisions(limit=5)):
            listener.dispatcher.answer(request, listener.now)
        list(listener.dispatcher.archive.unclosed())


@pytest.mark.fuzz
@given(damaged(codec.encode(hook.LeaseState(holder="a", pending=(INTENT,)))))
def test_a_damaged_answer_is_read_or_refused_in_one_line(frame):
    with suppress(LastlapError):
        answer = codec.MessageReader(hook.LeaseState | Refusal).read(codec.open_envelope(frame)[1])
        assert isinstance(answer, hook.LeaseState)


def test_a_node_key_vouches_for_owners_only_in_its_own_nodes_name(listener, tmp_path):
    add_key(listener.keys, "node", "n1", tmp_path / "n1")
    listener.controller.server.reload_keys()
    named, shared = listener.connect("node", tmp_path / "n1"), listener.connect("node")
    everywhere = SAMPLES["login"][0]
    assert listener.ask(named, replace(everywhere, node="n1"))["type"] == "OwnJobs"
    assert listener.refusal(named, replace(everywhere, node="n2")).endswith("it spoke for n2")
    for client in (named, shared):
        assert listener.refusal(client, everywhere).endswith("it spoke for a login host")
