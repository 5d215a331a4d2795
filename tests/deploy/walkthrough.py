"""Runs the commands of docs/install.md as they stand, on two hosts. See `make test-install`."""

import json
import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import pytest

from tests.plugin.stage import wait_for
from tests.test_docs import ROOT, blocks

HERE = Path(__file__).parent
SECTIONS = {
    text.partition("\n")[0]: text for text in (ROOT / "docs/install.md").read_text().split("\n## ")
}
#: The bytes that job.py reads in a second.
PACE = 640 << 10
#: The brackets keep the command from finding itself among the processes.
TRACES = """
    getent passwd; getent group; ps -eo args; systemctl list-unit-files
    find /etc /opt /usr/local/bin /usr/local/share /var/lib -iname '*l[a]stlap*'
"""

pytestmark = pytest.mark.timeout(3600)


class Hosts:
    def __init__(self, folder):
        self._folder = folder

    def call(self, verb, *arguments, **options):
        command = [HERE / "hosts.sh", verb, self._folder, *arguments]
        options = {"input": b"", "env": os.environ | {"LC_ALL": "C.UTF-8"}} | options
        done = subprocess.run(command, capture_output=True, **options)
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:].decode(errors="replace")
        return done.stdout.decode()

    def run(self, host, script):
        """Only the building of the wheels may reach a package index."""
        shown = ""
        for line in script.replace("\\\n", " ").strip().splitlines():
            print(f"{time.strftime('%T')} {host}# {line.strip()}", flush=True)
            verb = "online" if "pip wheel" in line else "on"
            shown += self.call(verb, host, f"cd lastlap; {line}")
        return shown

    def follow(self, host, section, number=0):
        return self.run(host, blocks(SECTIONS[section], "sh")[number])

    def ask(self, command):
        return json.loads(self.call("on", "head", f"lastlap {command} --json"))

    def jobs(self, *lengths_s):
        """Runs jobs of these lengths under a limit of two minutes, and says how they ended."""
        ids = []
        for length_s in lengths_s:
            work = f"python3 job.py input{length_s}"
            submit = f"cd ~ann; runuser -u ann -- sbatch --parsable -t2 --wrap {shlex.quote(work)}"
            ids.append(self.call("on", "head", submit).strip())

        def ended():
            states = {job["id"]: job["state"] for job in self.ask("jobs")["jobs"]}
            ours = {job: states.get(job) for job in ids}
            return set(ours.values()) <= {"completed", "timeout", "failed"} and ours

        return wait_for(ended, timeout_s=420, pause_s=10)

    def decided(self, job):
        print(self.call("on", "head", f"lastlap explain {job}"))
        return [(d["action"], d["applied"]) for d in self.ask(f"decisions {job}")["decisions"]]

    def await_sound(self):
        wait_for(lambda: self.ask("nodes")["nodes"], timeout_s=120, pause_s=5)
        checks = self.ask("doctor")["checks"]
        assert [c for c in checks if c["state"] != "ok" and c["name"] != "bundle fit"] == []
        return {check["says"] for check in checks}

    def slip(self):
        """Makes and mends the mistakes that only the real units show."""
        self.run("head", "chmod 600 /etc/lastlap/keys/hook.secret")
        assert "who cannot read" in self.run("head", "COLUMNS=200 lastlap doctor || true")
        self.run("head", "systemd-tmpfiles --create lastlap.conf")
        self.run("head", "echo 'mdoe = act' >>/etc/lastlap/lastlap.toml; lastlap pause")
        self.run("head", "sed -i /^mdoe/d /etc/lastlap/lastlap.toml")
        assert "Actions are resumed" in self.run("head", "lastlap resume")
        self.run("head", "systemctl start lastlap-release; journalctl --sync")
        assert self.run("head", "journalctl -qu lastlap-release") == ""
        self.await_sound()

    def remove(self):
        self.follow("head", "Removal")
        for host in ("head", "cn1"):
            self.follow(host, "Removal", 1)
            assert "lastlap" not in self.call("on", host, TRACES)


@pytest.fixture
def hosts(tmp_path):
    hosts = Hosts(tmp_path)
    try:
        hosts.call("up")
        clone = subprocess.check_output(["git", "archive", "--prefix=lastlap/", "HEAD"], cwd=ROOT)
        hosts.call("on", "head", "tar -x", input=clone)
        hosts.call("on", "cn1", "cat >~ann/job.py", input=(HERE / "job.py").read_bytes())
        # Only a file that is older than the job counts as its input.
        for length_s in (15, 20, 25, 30, 160, 161, 900):
            hosts.call("on", "cn1", f"truncate -s {length_s * PACE} ~ann/input{length_s}")
        yield hosts
    finally:
        hosts.call("down")


def test_the_manual_leads_to_observe_then_act_then_a_clean_removal(hosts):
    hosts.follow("head", "The head node")
    hosts.follow("head", "Each compute node")
    hosts.follow("cn1", "Each compute node", 1)
    hosts.follow("head", "Check it")
    assert "lastlap-hook runs as lastlap-hook" in hosts.await_sound()
    assert hosts.run("cn1", "ps -o user:20= -C lastlap").split()[0] == "lastlap-node"
    hosts.slip()

    # The default cap would leave jobs this short less than Slurm's unit.
    hosts.run("head", "sed -i s/25%/50%/ /etc/lastlap/lastlap.toml; systemctl reload lastlap-hook")
    assert set(hosts.jobs(15, 20, 25, 30).values()) == {"completed"}
    ((near, state),) = hosts.jobs(160).items()
    assert state == "timeout" and ("extend", False) in hosts.decided(near)
    hosts.follow("head", "From observe to act")
    assert "Would have been extended" in hosts.run("head", "cat week.html")

    hosts.run("head", re.search("`(sacctmgr .*?)`", SECTIONS["From observe to act"])[1])
    hosts.run("head", """sed -i '/^mode/s/observe/act/' /etc/lastlap/lastlap.toml""")
    hosts.follow("head", "From observe to act", 1)
    states = hosts.jobs(161, 900)
    near, far = states
    assert states == {near: "completed", far: "timeout"}
    assert ("extend", True) in hosts.decided(near) and hosts.decided(far) == [("refuse", False)]

    hosts.follow("head", "Backup")
    hosts.follow("head", "Backup", 1)
    hosts.follow("head", "Upgrade")
    hosts.await_sound()
    assert ("extend", True) in hosts.decided(near)

    hosts.run("head", "sacctmgr -i delete user lastlap-hook")
    hosts.run("head", re.search(r"`(\S+ hook-as-slurm)`", SECTIONS["From observe to act"])[1])
    hosts.follow("head", "From observe to act", 1)
    assert "slurm is a Slurm administrator" in hosts.await_sound()
    job = hosts.call("on", "head", "cd ~ann; sbatch --parsable -t1 --wrap 'sleep 60'").strip()
    wait_for(lambda: hosts.ask("nodes")["nodes"][0]["jobs"], timeout_s=120, pause_s=5)
    hosts.run("head", f"lastlap extend {job} 1m")
    assert hosts.run("head", f"squeue -hj {job} -o %l").strip() == "2:00"
    hosts.remove()

    hosts.run("head", r"sed -i 's/^cn\[.*/cn1/; s/^login1/cn1/' deploy/ansible/inventory.ini")
    hosts.follow("head", "With Ansible")
    hosts.await_sound()
    hosts.run("head", re.search("`(ssh .*?)`", SECTIONS["Removal"])[1])
    assert "lastlap" not in hosts.run("cn1", "getent passwd")
    hosts.remove()
