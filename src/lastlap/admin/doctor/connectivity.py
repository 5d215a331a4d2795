"""Tells why the controller cannot be reached, which ZeroMQ never says."""

import socket
import threading

_CONNECT_S = 1.5
_UNKNOWN = (
    "start the controller; if it runs, check controller.address, controller.listen, the firewall, "
    "and that this host's keys came from it"
)


class ConnectionProbe:
    """A plain connection, tried in the background, since a name lookup has no time-out."""

    def __init__(self, address: str) -> None:
        #: A clause for the cause, empty while that is unknown, and its fix.
        self._finding = ("", _UNKNOWN)
        self._thread = threading.Thread(target=self._try, args=[address], daemon=True)
        self._thread.start()

    def wait(self, for_s: float) -> tuple[str, str]:
        self._thread.join(for_s)
        return self._finding

    def _try(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if "://" in address:
            return
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_S).close()
        except (socket.gaierror, UnicodeError):
            self._finding = (f"no host {host} is known", "correct controller.address")
        except ConnectionRefusedError:
            fix = (
                "start the controller; if it runs, correct controller.address or controller.listen"
            )
            self._finding = ("nothing listens there", fix)
        except OSError:
            fix = "check controller.address, that its host is up, and the firewall"
            self._finding = ("its host does not answer", fix)
        else:
            fix = (
                "copy controller.public and this host's secret from the controller's host again; "
                "`lastlap keys list` there shows the keys that it accepts"
            )
            self._finding = (
                "its port is open, so the controller is stuck or refuses this host's keys",
                fix,
            )
