"""A fake controller that only listens, and ways to wait for and read its windows."""

import time

import zmq

from lastlap.core.keys import create_keys, read_key
from lastlap.core.wire import codec
from lastlap.core.wire.node import Report, Window
from lastlap.daemon.controller.store.compression import unpacked
from lastlap.forecast.trace import Trace


class Listener:
    """Takes reports over the real wire, and writes a configuration that points at itself."""

    def __init__(self, folder, scheduler="slurm", node=""):
        create_keys(folder / "keys")
        self.socket = zmq.Context.instance().socket(zmq.ROUTER)
        self.socket.curve_server = True
        self.socket.curve_secretkey = read_key(folder / "keys" / "controller.secret")
        self.socket.linger = 0
        self.port = self.socket.bind_to_random_port("tcp://127.0.0.1")
        self.config = folder / "lastlap.toml"
        self.config.write_text(
            f'scheduler = "{scheduler}"\n[controller]\nlisten = "127.0.0.1:{self.port}"\n'
            f"[node]\n{node}\n"
        )
        self.reports = []
        self._peer = None

    def windows(self, key=None, node=None):
        reports = (report for report in self.reports if node in (None, report.node))
        return [w for report in reports for w in report.windows if key in (None, w.key)]

    def listen(self, wait_s=0.05):
        while self.socket.poll(wait_s * 1000):
            self._peer, frame = self.socket.recv_multipart()
            self.reports.append(_REPORTS.read(codec.open_envelope(frame)[1]))
            wait_s = 0

    def until(self, condition, timeout_s=90):
        return until(lambda: self.listen() or condition(), timeout_s)

    def final(self, key, node=None):
        return self.until(lambda: [w for w in self.windows(key, node) if w.final])[0]

    def tell(self, message):
        self.socket.send_multipart([self._peer, codec.encode(message)])

    def close(self):
        self.socket.close()


_REPORTS = codec.MessageReader(Report)


def until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def last(readings):
    """The newest values in a window or series, by channel."""
    if isinstance(readings, Window):
        table = unpacked(readings.readings, readings.channels)
        readings = Trace(readings.channels, table[:, 0], table[:, 1:]).series("")
    return dict(zip(readings.channels, readings.rows[-1], strict=True))
