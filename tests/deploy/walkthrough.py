"""Runs the commands of docs/install.md and docs/packages.md on two hosts: `make test-install`."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from tests.plugin.stage import wait_for
from tests.test_docs import ROOT, blocks


def sections(page):
    return {text.partition("\n")[0]: text for text in page.split("\n## ")}


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT)


HERE = Path(__file__).parent
SECTIONS = sections((ROOT / "docs/install.md").read_text())
PACKAGES = sections((ROOT / "docs/packages.md").read_text())
UPKEEP = sections((ROOT / "docs/reference/upkeep.md").read_text())
FIRST_RELEASE = "5d015ba"
CONFIG = "/etc/lastlap/lastlap.toml"
#: The default cap would leave jobs this short less than Slurm's unit.
RAISE_CAP = f"sed -i s/25%/50%/ {CONFIG}"
ACT = f"sed -i '/^mode/s/observe/act/' {CONFIG}"
INVENTORY = (
    r"sed -i deploy/ansible/inventory.ini -e 's/^cn\[.*/cn1/; s/^login1/cn1/' "
    r"-e '/^\[all:vars/a ansible_pipelining=true'"
)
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

    def follow(self, host, section, number=0, page=SECTIONS):
        return self.run(host, blocks(page[section], "sh")[number])

    def clone(self, revision, folder="lastlap"):
        self.call("on", "head", "tar -x", input=git("archive", f"--prefix={folder}/", revision))

    def as_owner(self, command):
        return self.call("on", "head", f"cd ~ann; runuser -u ann -- {command}").strip()

    def ask(self, command):
        return json.loads(self.call("on", "head", f"lastlap {command} --json"))

    def submit(self, length_s, minutes=2):
        work = shlex.quote(f"python3 job.py input{length_s}")
        return self.as_owner(f"sbatch --parsable -t{minutes} --wrap {work}")

    def await_watched(self):
        wait_for(lambda: self.ask("nodes")["nodes"][0]["watched"], timeout_s=120, pause_s=5)

    def jobs(self, *lengths_s):
        """Runs jobs of these lengths under a limit of two minutes, and says how they ended."""
        return self.endings(*map(self.submit, lengths_s))

    def endings(self, *ids):
        def ended():
            states = {job["id"]: job["state"] for job in self.ask("jobs")["jobs"]}
            ours = {job: states.get(job) for job in ids}
            return set(ours.values()) <= {"completed", "timeout", "failed"} and ours

        return wait_for(ended, timeout_s=420, pause_s=10)

    def decided(self, job):
        print(self.call("on", "head", f"lastlap explain {job}"))
        return [(d["action"], d["applied"]) for d in self.ask(f"decisions {job}")["decisions"]]

    def told(self):
        """The notices that the site's command has been given."""
        notices = re.findall("{.*?}", self.run("head", "cat /var/lib/lastlap/told || true"))
        return {(notice["job"], notice["kind"]) for notice in map(json.loads, notices)}

    def await_sound(self):
        def reporting():
            nodes = self.ask("nodes")["nodes"]
            return any(n["state"] == "up" and n["watched"] >= n["jobs"] for n in nodes)

        wait_for(reporting, timeout_s=120, pause_s=5)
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
        hosts.call("on", "cn1", "cat >~ann/job.py", input=(HERE / "job.py").read_bytes())
        # Only a file that is older than the job counts as its input.
        for length_s in (15, 20, 25, 30, 160, 161, 350, 900):
            hosts.call("on", "cn1", f"truncate -s {length_s * PACE} ~ann/input{length_s}")
        yield hosts
    finally:
        hosts.call("down")


def test_the_manual_leads_to_observe_then_act_then_a_clean_removal(hosts):
    hosts.clone("HEAD")
    hosts.follow("head", "The head node")
    hosts.follow("head", "Each compute node")
    hosts.follow("cn1", "Each compute node", 1)
    hosts.run("head", "systemctl enable --now lastlap-login")
    hosts.follow("head", "Check it")
    assert {f"lastlap-{n} runs as lastlap-{n}" for n in ("hook", "login")} <= hosts.await_sound()
    assert hosts.run("cn1", "ps -o user:20= -C lastlap").split()[0] == "lastlap-node"
    hosts.slip()

    hosts.run("head", f"{RAISE_CAP}; systemctl reload lastlap-hook")
    assert set(hosts.jobs(15, 20, 25, 30).values()) == {"completed"}
    ((near, state),) = hosts.jobs(160).items()
    assert state == "timeout" and ("extend", False) in hosts.decided(near)
    hosts.follow("head", "From observe to act")
    assert "Would have been extended" in hosts.run("head", "cat week.html")

    hosts.run("head", re.search("`(sacctmgr .*?)`", SECTIONS["From observe to act"])[1])
    notify = 'command = ["tee", "-a", "/var/lib/lastlap/told"]'
    hosts.run("head", f"{ACT}; sed -i 's/^#max_request/max_request/; /^comment/a{notify}' {CONFIG}")
    hosts.run("head", "systemctl restart lastlap-controller")
    hosts.follow("head", "From observe to act", 1)
    states = hosts.jobs(161, 900)
    near, far = states
    assert states == {near: "completed", far: "timeout"}
    assert ("extend", True) in hosts.decided(near) and hosts.decided(far) == [("refuse", False)]
    assert "early" in {d["cause"] for d in hosts.ask(f"decisions {near}")["decisions"]}
    assert "[lastlap: " in hosts.run("head", f"scontrol show job {far}")
    wanted = {(near, "extended"), (far, "overrun"), (far, "timeout")}
    wait_for(lambda: wanted <= hosts.told(), timeout_s=120, pause_s=5)
    own = json.loads(hosts.as_owner("lastlap status --json"))["jobs"]
    assert states.items() <= {job["id"]: job["state"] for job in own}.items()

    hosts.follow("head", "Backup")
    hosts.follow("head", "Backup", 1)
    hosts.await_sound()
    assert ("extend", True) in hosts.decided(near)

    hosts.run("head", "sacctmgr -i delete user lastlap-hook")
    hosts.run("head", re.search(r"`(\S+ hook-as-slurm)`", SECTIONS["From observe to act"])[1])
    hosts.follow("head", "From observe to act", 1)
    assert "slurm is a Slurm administrator" in hosts.await_sound()
    job = hosts.as_owner("sbatch --parsable -t5 --wrap 'sleep 200'")
    wait_for(
        lambda: '"running"' in hosts.as_owner("lastlap status --json"), timeout_s=120, pause_s=5
    )
    hosts.as_owner(f"lastlap ask {job} 1m")
    hosts.run("head", f"lastlap extend {job} 1m")
    assert hosts.run("head", f"squeue -hj {job} -o %l; scancel {job}").strip() == "7:00"
    hosts.remove()

    hosts.run("head", INVENTORY)
    hosts.follow("head", "With Ansible")
    assert any("extend.early = true" in says for says in hosts.await_sound())
    hosts.run("head", re.search("`(ssh .*?)`", UPKEEP["Unusual hosts"])[1])
    assert "lastlap" not in hosts.run("cn1", "getent passwd")
    hosts.remove()


def test_an_upgrade_from_the_first_release_keeps_its_database_and_saves_a_running_job(hosts):
    first = sections(git("show", f"{FIRST_RELEASE}:docs/install.md").decode())
    hosts.clone(FIRST_RELEASE)
    hosts.follow("head", "The head node", page=first)
    hosts.follow("head", "Each compute node", page=first)
    hosts.follow("cn1", "Each compute node", 1, page=first)
    hosts.run("head", f"{RAISE_CAP}; {ACT}; deploy/systemd/install.sh hook-as-slurm")
    hosts.follow("head", "From observe to act", 1, page=first)
    hosts.await_sound()
    learned = hosts.jobs(15, 20, 25, 30)
    settings = hosts.run("head", f"cat {CONFIG}")
    hosts.clone("HEAD", "new")
    hosts.run("head", "cd ../new; /opt/lastlap/bin/pip wheel --wheel-dir wheels .")

    job = hosts.submit(350, minutes=5)
    hosts.await_watched()
    hosts.follow("head", "Backup", page=first)
    hosts.call("on", "head", "rm -r lastlap; mv new lastlap")
    hosts.follow("head", "Upgrade")
    # The old node daemon reports to the new controller until its own turn comes.
    hosts.await_sound()
    hosts.await_watched()
    hosts.run("cn1", "rm -r wheels deploy")
    hosts.run("head", blocks(SECTIONS["Each compute node"], "sh")[0].splitlines()[0])
    hosts.follow("cn1", "Upgrade")
    assert hosts.run("head", f"squeue -hj {job} -o %T").strip() == "RUNNING"

    hosts.run("head", re.search("`(lastlap keys .*?)`", SECTIONS["Upgrade"])[1])
    hosts.run("head", "deploy/systemd/install.sh; systemctl enable --now lastlap-login")
    assert hosts.endings(*learned, job) == dict.fromkeys((*learned, job), "completed")
    assert ("extend", True) in hosts.decided(job)
    assert json.loads(hosts.as_owner(f"lastlap explain {job} --json"))["state"] == "completed"
    assert hosts.run("head", f"cat {CONFIG}") == settings
    assert any("extend.early = true" in says for says in hosts.await_sound())
    hosts.remove()


def test_the_packages_install_upgrade_and_leave_nothing_behind(hosts, tmp_path):
    def bring(release):
        folder = tmp_path / f"release{release}"
        options = ("--python=/usr/bin/python3", f"--arch={os.uname().machine}")
        build = [sys.executable, "-m", "make.packages", *options, f"--release={release}"]
        subprocess.run([*build, folder / "dist", "deb"], cwd=ROOT, check=True)
        archive = subprocess.check_output(["tar", "-c", "dist"], cwd=folder)
        for host in ("head", "cn1"):
            unpack = "mkdir -p lastlap; cd lastlap; rm -rf dist; tar -x"
            hosts.call("on", host, unpack, input=archive)

    def remove():
        hosts.follow("head", "Removal")
        for host in ("head", "cn1"):
            hosts.follow(host, "Upgrade and removal", page=PACKAGES)
            assert "lastlap" not in hosts.call("on", host, TRACES)

    on_head, on_node, with_ansible = blocks(PACKAGES["Installing"], "sh")
    hosts.clone("HEAD")
    bring(1)
    hosts.run("head", on_head)
    hosts.run("head", blocks(SECTIONS["Each compute node"], "sh")[0].partition("\n")[2])
    hosts.run("cn1", on_node)
    hosts.run("head", f"{ACT}; /usr/share/lastlap/deploy/systemd/install.sh hook-as-slurm")
    hosts.follow("head", "From observe to act", 1)
    hosts.await_sound()
    assert json.loads(hosts.run("cn1", "lastlap doctor --json"))["ok"]
    assert "/usr/share/man/man1/lastlap-status.1.gz" in hosts.run("cn1", "dpkg -L lastlap-node")

    bring(2)
    job = hosts.submit(900, minutes=20)
    hosts.await_watched()
    settings = "find /etc -path '*lastlap*' -type f -exec sha1sum {} + | sort"
    for host, block, units in (("head", on_head, "controller hook"), ("cn1", on_node, "node")):
        pids = f"for unit in {units}; do systemctl show -P MainPID lastlap-$unit; done"
        before, old = hosts.run(host, settings), set(hosts.run(host, pids).split())
        hosts.run(host, block.splitlines()[0])
        assert hosts.run(host, "dpkg-query -W lastlap-node").strip().endswith("-2")
        assert hosts.run(host, settings) == before
        assert not set(hosts.run(host, pids).split()) & {"0", *old}
    hosts.await_sound()
    hosts.await_watched()
    on_cn1 = "runuser -u ann -- lastlap status --json"
    assert job in {each["id"] for each in json.loads(hosts.run("cn1", on_cn1))["jobs"]}
    hosts.run("head", f"lastlap extend {job} 1m")
    assert hosts.run("head", f"squeue -hj {job} -o %l; scancel {job}").strip() == "21:00"

    hosts.run("cn1", "apt-get remove -y lastlap-node; test -s /etc/lastlap/keys/node.secret")
    assert "lastlap" not in hosts.run("cn1", "ps -eo comm; ls /usr/lib /usr/bin")
    hosts.run("cn1", on_node)
    remove()

    hosts.run("head", f"{INVENTORY} -e 's/^#lastlap_configuration/lastlap_configuration/'")
    hosts.run("head", with_ansible)
    assert not any("you could set" in says for says in hosts.await_sound())
    assert tomllib.loads(hosts.run("cn1", f"cat {CONFIG}"))["node"]["progress"]
    assert not re.search("changed=[1-9]", hosts.run("head", with_ansible))
    hosts.run("cn1", "systemctl is-active lastlap-node; systemctl is-active lastlap-login")
    remove()
