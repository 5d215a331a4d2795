"""A node's key cannot make a real controller hold much, however it sends."""

import re
import socket
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import zmq

from lastlap.core.keys import create_keys
from lastlap.core.wire import admin
from lastlap.daemon.controller import connections
from lastlap.daemon.controller.server import Server
from tests.faults.processes import Cluster
from tests.plugin.stage import wait_for

MIB = 1 << 20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def peak_mib(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    )


@pytest.mark.parametrize(("lines", "frames"), [(1, 400), (40, 12)])
def test_messages_of_many_frames_are_cut_off_and_counted_in_bounded_memory(tmp_path, lines, frames):
    with Cluster(tmp_path, f"127.0.0.1:{free_port()}") as cluster:
        cluster.start_controller()
        before, frame = peak_mib(cluster.controller), bytes(MIB)
        senders = [cluster.dial("node").socket for _ in range(lines)]
        assert all(sender.poll(60_000, zmq.POLLOUT) for sender in senders)
        watches = [sender.get_monitor_socket(zmq.EVENT_DISCONNECTED) for sender in senders]
        for sender in senders:
            sender.send_multipart([frame] * frames, copy=False)
        # Each is either cut off, or read to its end and answered with a refusal.
        for sender, watch in zip(senders, watches, strict=True):
            assert zmq.zmq_poll([(sender, zmq.POLLIN), (watch, zmq.POLLIN)], 120_000)
            sender.disable_monitor()
            watch.close()
        wait_for(lambda: "could not be read, and was cut off" in cluster.log.read_text())
        assert cluster.ask(admin.AskStatus(), admin.Status).version
        assert peak_mib(cluster.controller) - before < 150


def test_trying_again_and_again_gains_nothing(tmp_path):
    with Cluster(tmp_path, f"127.0.0.1:{free_port()}") as cluster:
        cluster.start_controller()
        before = peak_mib(cluster.controller)
        for _ in range(15):
            sender = cluster.dial("node").socket
            assert sender.poll(60_000, zmq.POLLOUT)
            with sender.get_monitor_socket(zmq.EVENT_DISCONNECTED) as watch:
                sender.send_multipart([bytes(MIB // 16)] * 6400, copy=False)
                assert watch.poll(120_000)
                sender.disable_monitor()
        assert peak_mib(cluster.controller) - before < 150


def test_past_the_most_connections_the_address_with_the_most_loses_one(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 5)
    create_keys(tmp_path)
    port = free_port()

    def is_open(line):
        with suppress(BlockingIOError):
            while line.recv(100, socket.MSG_DONTWAIT):
                pass
            return False
        return True

    with closing(Server(f"127.0.0.1:{port}", tmp_path)) as server, ExitStack() as stack:
        *crowd, honest = (
            stack.enter_context(socket.create_connection(("127.0.0.1", port), None, (source, 0)))
            for source in ["127.0.0.2"] * 8 + ["127.0.0.3"]
        )
        wait_for(
            lambda: server.refused["connections"] == 4, each=lambda: list(server.requests(0, 0))
        )
        wait_for(lambda: sum(map(is_open, crowd)) == 4)
        assert is_open(honest)
