import socket
from contextlib import ExitStack

import zmq
from zmq.utils.monitor import recv_monitor_message

from lastlap.core.keys import Credentials
from lastlap.core.wire.client import Client


def test_clients_that_lost_the_controller_together_do_not_dial_in_step():
    public, secret = zmq.curve_keypair()
    with socket.socket() as closed, ExitStack() as stack:
        closed.bind(("127.0.0.1", 0))
        address, monitors = f"127.0.0.1:{closed.getsockname()[1]}", []
        for _ in range(20):
            client = stack.enter_context(Client(address, Credentials(public, public, secret)))
            retries = client.socket.get_monitor_socket(zmq.EVENT_CONNECT_RETRIED)
            monitors.append(stack.enter_context(retries))
            stack.callback(client.socket.disable_monitor)
        waits_ms = {int(recv_monitor_message(each)["value"]) for each in monitors}
    assert len(waits_ms) > 7
