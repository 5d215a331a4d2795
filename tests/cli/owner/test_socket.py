"""The guards of the owners' socket."""

import socket
import time
from contextlib import ExitStack

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lastlap.core.errors import LastlapError
from lastlap.core.rate_limit import RateLimit
from lastlap.core.wire import admin, codec, owner, stream
from lastlap.core.wire.owner_client import ask_daemon
from lastlap.daemon.node import owner_socket
from tests.cli.rig import cli

LISTING = msgpack.packb(codec.encode(owner.AskOwnJobs()))


def connected(path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    return connection


def answer_on(connection):
    return msgpack.unpackb(stream.Receiver(connection.fileno(), 1 << 20).receive(60))[2]


def answer_to(path, data):
    with connected(path) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return answer_on(connection)


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (msgpack.packb(bytes(2000)), "1024 bytes"),
        (msgpack.packb({"uid": 0}), "not a lastlap message"),
        (b"\xc1", "not msgpack"),
        (LISTING[:-1], "no whole request"),
        (msgpack.packb(msgpack.packb((2, 0, {}))), "wire format 2"),
        *(
            (msgpack.packb(codec.encode(message)), "unexpected message")
            for message in (
                admin.SetPaused(True, "root"),
                owner.Vouched(uid=1000, user="ann", node=None, request=owner.AskOwnJobs()),
                owner.AskTime(id="7", extra_s=float("nan")),
                owner.AskOwnJobs(most=owner.MAX_LISTED + 1),
            )
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(rig, socket_path, data, says):
    assert says in answer_to(socket_path, data)["reason"]
    assert answer_to(socket_path, LISTING)["type"] == "OwnJobs"


@pytest.mark.fuzz
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, len(LISTING)), st.integers(0, 3), st.binary(max_size=8))
def test_a_damaged_request_is_always_answered(rig, socket_path, at, dropped, added):
    rig.served._rate = RateLimit(1, 1)
    answer = answer_to(socket_path, LISTING[:at] + added + LISTING[at + dropped :])
    assert answer["type"] in ("Refusal", "OwnJobs")


def test_silent_clients_hold_up_only_their_own_user(rig, socket_path, monkeypatch):
    uids = iter([5001] * (owner_socket.USER_CONNECTIONS + 1) + [5002])
    monkeypatch.setattr(owner_socket, "_peer_uid", lambda _: next(uids))
    monkeypatch.setattr(owner_socket, "CLIENT_S", 300)
    with ExitStack() as silent:
        for _ in range(owner_socket.USER_CONNECTIONS):
            silent.enter_context(connected(socket_path))
        with pytest.raises(LastlapError, match="16 requests open at once"):
            ask_daemon(owner.AskOwnJobs(), owner.OwnJobs)
        assert ask_daemon(owner.AskOwnJobs(), owner.OwnJobs).jobs == ()


def test_a_silent_client_is_cut_off(rig, socket_path, monkeypatch):
    monkeypatch.setattr(owner_socket, "CLIENT_S", 0)
    with connected(socket_path) as silent:
        assert "no whole request" in answer_on(silent)["reason"]


def test_a_user_who_asks_too_often_is_refused_on_their_own_host(rig, socket_path, monkeypatch):
    rig.served._rate = RateLimit(1e-6, 2)
    assert [cli("status").status for _ in range(2)] == [0, 0]
    assert cli("status").err == f"lastlap: {owner.TOO_OFTEN}\n"
    monkeypatch.setattr(owner_socket, "_peer_uid", lambda _: 5002)
    assert cli("status").status == 0


def test_a_rate_limit_allows_its_burst_then_its_rate_and_forgets_the_idle():
    limit, began = RateLimit(10, 50), time.time()
    assert sum(limit.allows("ann", began) for _ in range(99)) == 50
    assert sum(limit.allows("ann", began + step / 100) for step in range(1, 1006)) == 100
    assert limit.allows("bob", began + 60) and list(limit._full_at) == ["bob"]


def test_only_a_dead_daemons_socket_is_replaced(rig, socket_path):
    with pytest.raises(LastlapError, match="already in use"):
        rig.serve_owners(socket_path)
    (file := socket_path.with_name("file")).write_text("kept")
    with pytest.raises(LastlapError, match=f"cannot serve on {file}"):
        rig.serve_owners(file)
    assert file.read_text() == "kept" and cli("status").status == 0
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(left := socket_path.with_name("left")))
    rig.serve_owners(left)
    assert cli("status").status == 0


def test_a_dead_controller_is_named(rig, monkeypatch):
    monkeypatch.setattr(owner_socket, "_CONNECT_S", 0.1)
    rig.served.address += "-gone"
    assert "cannot reach the controller" in cli("status").err
