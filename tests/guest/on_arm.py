"""The arm64 packages under systemd, Slurm and cgroup v2, with emulated hardware counters.

See `make test-guest`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.deploy.walkthrough import ACT, CONFIG, PACE, RAISE_CAP
from tests.plugin.stage import wait_for
from tests.test_docs import ROOT

HERE = Path(__file__).parent
BUILT = ROOT / ".cache/guest"
#: Only with -icount is there an `instructions` event, and only on one CPU is it that CPU's own.
QEMU = """
    qemu-system-aarch64 -M virt -m 3G -cpu cortex-a72 -smp 1 -icount shift=1
    -nic none -display none -monitor none -no-reboot -serial file:console
    -drive file=root.img,format=raw,if=virtio,cache=unsafe
    -virtfs local,path=share,mount_tag=share,security_model=none
"""
BOOT = """
    console=ttyAMA0 panic=-1 systemd.unit=multi-user.target systemd.mask=getty.target
"""
AS_OWNER = "setpriv --reuid=ann --regid=ann --clear-groups"
#: A shell's loop retires the same instructions every time.
LOOP = "dash -c 'i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done'"

pytestmark = pytest.mark.timeout(3600)


class Guest:
    def __init__(self, share, emulator):
        self._share, self._emulator = share, emulator

    def run(self, script):
        def done():
            assert self._emulator.poll() is None, "the guest has stopped; see its file `console`"
            return not (self._share / "script").exists()

        print(f"{time.strftime('%T')} # {script.strip().splitlines()[0]}", flush=True)
        (self._share / "next").write_text(f"cd /work 2>/dev/null || true\n{script}")
        (self._share / "next").rename(self._share / "script")
        wait_for(done, timeout_s=1200)
        status, *texts = ((self._share / n).read_text() for n in ("status", "output", "errors"))
        assert int(status) == 0, "".join(texts)[-3000:]
        return texts[0].strip()

    def ask(self, command):
        return json.loads(self.run(f"lastlap {command} --json"))

    def submit(self, arguments):
        return self.run(f"{AS_OWNER} sbatch --parsable {arguments}")

    def await_endings(self):
        self.run('while [ -n "$(squeue -h)" ]; do sleep 5; done')


def make_disk(folder):
    build = [sys.executable, "-m", "make.packages", "--python=/usr/bin/python3", "--arch=aarch64"]
    subprocess.run([*build, "--release=1", folder, "deb"], cwd=ROOT, check=True)
    root = shutil.copytree(BUILT / "root", folder / "root", symlinks=True)
    for package in folder.glob("*.deb"):
        # dpkg would take minutes under emulation. The guest runs the package's script.
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
        scripts = folder / "share" / package.name.partition("_")[0]
        subprocess.run(["dpkg-deb", "--control", package, scripts], check=True)
    subprocess.run(
        ["/sbin/mke2fs", "-qt", "ext4", "-d", root, folder / "root.img", "2G"], check=True
    )
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    (share := folder / "share").mkdir()
    shutil.copy(ROOT / "tests/deploy/job.py", share)
    make_disk(folder)
    kernel = ["-kernel", BUILT / "vmlinuz", "-initrd", BUILT / "initrd", "-append", BOOT.strip()]
    with subprocess.Popen([*QEMU.split(), *kernel], cwd=folder, stdin=subprocess.DEVNULL) as qemu:
        try:
            guest = Guest(share, qemu)
            guest.run((HERE / "start-slurm.sh").read_text())
            guest.run(f"""
                /share/lastlap-node/postinst configure; /share/lastlap/postinst configure
                lastlap init /etc/lastlap --scheduler slurm --state /var/lib/lastlap
                {ACT}; {RAISE_CAP}; sed -i '/^progress =/asample_share = 1.0' {CONFIG}
                /usr/share/lastlap/deploy/systemd/install.sh hook-as-slurm
                systemctl enable --now lastlap-controller lastlap-hook lastlap-node
            """)
            yield guest
            (folder / "journal").write_text(guest.run("journalctl"))
        finally:
            qemu.kill()
            os.unlink(folder / "root.img")


def instructions_in(perf_output):
    return int(re.search(r"^(\d+),,instructions", perf_output, re.MULTILINE)[1])


def assert_agrees(guest, profile, reference):
    ours = guest.ask(f"profile show {profile}")["totals"]["instructions"]
    print(f"instructions: lastlap {ours:,.0f}, perf stat {reference:,}")
    assert reference > 1e8 and ours == pytest.approx(reference, rel=0.01)


def test_the_shipped_unit_counts_under_debians_own_kernel_settings(guest):
    assert guest.run("cat /proc/sys/kernel/perf_event_paranoid") == "3"
    assert guest.run("stat -fc %T /sys/fs/cgroup") == "cgroup2fs"
    (node,) = wait_for(lambda: guest.ask("nodes")["nodes"], timeout_s=300, pause_s=5)
    assert node["machine"].startswith("aarch64")
    assert not {"perf", "instructions", "cycles"} & node["absent"].keys()
    checks = {check["name"]: check for check in guest.ask("doctor")["checks"]}
    assert [checks[name]["state"] for name in ("perf", "node rights", "discovery")] == ["ok"] * 3


def test_a_recorded_command_has_the_instructions_that_perf_stat_counts(guest):
    reference = guest.run(f"perf stat -x, -e instructions:u {LOOP} 2>&1")
    guest.run(f"lastlap record --app loop --no-mica -o recorded -- {LOOP}")
    assert_agrees(guest, "recorded/*", instructions_in(reference))


def test_a_confined_job_has_the_instructions_that_perf_stat_counts_in_its_cgroup(guest):
    """A third of the work each is in its script, in a step, and in a child that has left."""
    guest.run(f"""cat >parts.sh <<'END'
#!/bin/bash
read <go
{LOOP}
srun {LOOP}
(setsid bash -c 'sh loop.sh; echo >child-done' &)
read <child-done
echo >done; read <go
END
        cat >loop.sh <<'END'
{LOOP}
END
        mkfifo -m 666 go done child-done
    """)
    job = guest.submit("-t20 parts.sh")
    wait_for(lambda: guest.ask("nodes")["nodes"][0]["watched"], timeout_s=600, pause_s=5)
    cgroup = guest.run(f"cd /sys/fs/cgroup; echo system.slice/*slurmstepd.scope/job_{job}")
    assert guest.run(f"cat /sys/fs/cgroup/{cgroup}/cpuset.cpus") == "0"
    whole_job = "sh -c 'echo >go; read line <done'"
    reference = guest.run(f"perf stat -x, -a -e instructions:u -G {cgroup} {whole_job} 2>&1")
    guest.run("echo >go")
    guest.await_endings()
    kept = "find /var/lib/lastlap -name '*.profile.csv.gz'"
    profile = wait_for(lambda: guest.run(kept), timeout_s=600, pause_s=5)
    assert_agrees(guest, profile, instructions_in(reference))


def test_a_job_that_is_nearly_done_is_extended_and_completes(guest):
    def submit(length_s):
        # Only a file that is older than the job counts as its input.
        guest.run(f"truncate -s {length_s * PACE} input{length_s}; sleep 1")
        return guest.submit(f"-t2 --wrap 'python3 job.py input{length_s}'")

    for length_s in (15, 20, 25, 30):
        submit(length_s)
    guest.await_endings()
    job = submit(161)
    guest.await_endings()
    print(guest.run(f"lastlap explain {job}"))
    shown = guest.run(f"scontrol show job {job}")
    assert "JobState=COMPLETED" in shown and "TimeLimit=00:03:00" in shown
    decisions = guest.ask(f"decisions {job}")["decisions"]
    print([(each["action"], each["cause"]) for each in decisions])
    assert ("extend", True) in [(each["action"], each["applied"]) for each in decisions]
