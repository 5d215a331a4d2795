"""A private Slurm whose daemons each have a host: its own network, name, processes and /dev/shm.

The hosts share a bridge that leads nowhere else, and this machine's files.
"""

import os
import re
import signal
import subprocess
from pathlib import Path

from tests import needs
from tests.plugin.slurm.cluster import Cluster
from tests.plugin.stage import wait_for

#: Slurm's commands, lastlap's controller and its hook run on `admin`, which has the bridge.
ADDRESSES = {
    name: f"10.0.0.{number}"
    for number, name in enumerate(("admin", "primary", "backup", "n1", "n2"), 1)
}
TAKEOVER_S = 20
_BOOT = """
hostname "$1" && mount --bind "$2" /etc/hosts && mount -t tmpfs shm /dev/shm && echo || exit
while :; do sleep 1000; done
"""


class Hosts(Cluster):
    """Two compute hosts, and a slurmctld with a backup. It needs root."""

    def __init__(self):
        super().__init__(nodes=2, settings=f"SlurmctldTimeout={TAKEOVER_S}")
        self.inits, self._holders = {}, []
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        conf = self.folder / "slurm.conf"
        text = re.sub(r"NodeHostname=\S+ NodeAddr=\S+ ", "", conf.read_text())
        text = re.sub("SlurmctldHost=.*", "SlurmctldHost=primary\nSlurmctldHost=backup", text)
        conf.write_text(text)

    def __exit__(self, *error):
        try:
            super().__exit__(*error)
        finally:
            for host in list(self.inits):
                self.power_off(host)
            for holder in self._holders:
                holder.wait()

    def _boot(self):
        self._add("admin")
        self._ip("admin", "link add name eth0 type bridge")
        for host, address in ADDRESSES.items():
            if host != "admin":
                self._add(host)
                self._ip(host, "link set lo up")
                # From here, where the ids of the hosts' processes mean something.
                cable = f"{host} netns {self.inits['admin']} type veth peer name eth0"
                command = f"link add name {cable} netns {self.inits[host]}"
                subprocess.run([needs.program("ip"), *command.split()], check=True)
                self._ip("admin", f"link set {host} master eth0 up")
            self._ip(host, f"address add {address}/24 dev eth0")
            self._ip(host, "link set eth0 up")
        self._ip("admin", "link set lo up")
        super()._boot()
        self.start("backup", needs.program("slurmctld"), "-D")
        wait_for(lambda: self.run("scontrol", "ping", check=False).count("is UP") == 2)

    def _add(self, host):
        namespaces = ("--net", "--uts", "--pid", "--mount-proc", "--kill-child")
        command = ["unshare", *namespaces, "sh", "-c", _BOOT, "sh", host, self.folder / "hosts"]
        holder = subprocess.Popen(command, stdout=subprocess.PIPE)
        self._holders.append(holder)
        with holder.stdout:
            assert holder.stdout.readline(), f"the host {host} could not be made"
        self.inits[host] = _child_of(holder.pid)

    def _on(self, host):
        return "nsenter", f"--target={self.inits[host]}", "--net", "--uts", "--pid", "--mount"

    def _ip(self, host, words):
        subprocess.run([*self._on(host), needs.program("ip"), *words.split()], check=True)

    def run(self, *command, check=True):
        return super().run(*self._on("admin"), f"--wd={Path.cwd()}", *command, check=check)

    def start(self, name, *command, **environment):
        """A daemon's name says where it runs."""
        host = "primary" if name == "slurmctld" else name.removeprefix("node-")
        place = self._on(host if host in ADDRESSES else "admin")
        super().start(name, *place, f"--wd={Path.cwd()}", *command, **environment)

    def stop(self, name, how=signal.SIGTERM):
        """nsenter passes no signal on, so its whole group is sent one."""
        if (process := self.processes.get(name)) and process.poll() is None:
            os.killpg(process.pid, how)
        super().stop(name, how)

    def power_off(self, host):
        """Its processes die, and its address stops answering."""
        os.kill(self.inits.pop(host), signal.SIGKILL)

    def install_lastlap(self, settings):
        listen = f"{ADDRESSES['admin']}:7811"
        self.initialise("--mode", "act", "--max-extension", "2m", settings=settings, listen=listen)
        self.serve("controller")
        self.ask("jobs")
        self.serve("hook")
        for node in self.nodes:
            self.serve("node", "--socket", self.folder / f"{node}.sock", name=f"node-{node}")
        wait_for(lambda: len(self.ask("nodes")["nodes"]) == len(self.nodes), 120, pause_s=2)


def _child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
