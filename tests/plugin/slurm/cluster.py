"""A private Slurm of several nodes in one folder, on loopback, for root or an ordinary user."""

import contextlib
import getpass
import importlib.util
import ipaddress
import json
import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests import needs
from tests.plugin.stage import wait_for

NEEDS_PYSLURM = pytest.mark.skipif(
    not importlib.util.find_spec("pyslurm"),
    reason="pyslurm is not installed; it builds only against a matching Slurm",
)

_SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters={resources}
SchedulerParameters=bf_interval=1,bf_resolution=10,sched_interval=1,batch_sched_delay=0{scheduling}
ReturnToService=2
KillWait=2
MessageTimeout=30
MinJobAge=3600
"""


def free_port():
    """Held against other tests until this process ends, and below the ports that clients get."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            claim = socket.socket(socket.AF_UNIX)
            claim.bind(f"\0lastlap-test-port-{port}")
            free_port.claims.append(claim)
            return port


free_port.claims = []


def slurm_version():
    words = subprocess.check_output([needs.program("slurmd"), "-V"], text=True).split()
    return tuple(map(int, words[-1].split(".")[:2]))


def as_user(user):
    """The start of a command that runs as an ordinary user.

    The user keeps the rights to run a Python that is under /root, and the Slurm of `in-debian.sh`.
    """
    account, rights = pwd.getpwnam(user), "+dac_read_search,+sys_chroot"
    ids = [f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups"]
    return ["setpriv", *ids, f"--inh-caps={rights}", f"--ambient-caps={rights}"]


class Cluster:
    """Use it in a `with` statement. `partitions` are lines of slurm.conf without their key."""

    odd_names = (
        "a|b",
        "two\nlines",
        "[lastlap/1 x=1]",
        "\x1b[2J$(id)`id`'\"",
        "ünï",
        "-1",
    )

    def __init__(
        self,
        nodes=2,
        cpus=4,
        partitions=(),
        settings="",
        scheduling="",
        files=None,
        memory=False,
        prefix="n",
        gres=False,
        gpus=(),
    ):
        for program in ("munged", "slurmctld", "slurmd", "squeue"):
            needs.program(program)
        host = socket.gethostname().partition(".")[0]
        if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            # Slurm would bind that address, so the cluster would not be private.
            problem = f"this host's name, {host}, does not resolve to a loopback address"
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(problem)
        address = socket.gethostbyname(host)
        # A socket's path is limited to about 100 bytes, which pytest's folders may exceed.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.nodes = [f"{prefix}{i + 1}" for i in range(nodes)]
        outside = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH"))}
        self.env = outside | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.processes = {}
        usual = _SETTINGS.replace("127.0.0.1", address).format(
            host=host,
            port=free_port(),
            user=getpass.getuser(),
            folder=self.folder,
            resources="CR_CPU_Memory\nDefMemPerCPU=10" if memory else "CR_CPU",
            scheduling=scheduling and f",{scheduling}",
        )
        lines = [usual, settings.replace("{folder}", str(self.folder))]
        if gres:
            lines += ["GresTypes=gpu,fpga", "NodeName=DEFAULT Gres=gpu:a100:1,fpga:2"]
            devices = "Name=gpu Type=a100 File=/dev/null\nName=fpga Count=2 Flags=CountOnly\n"
            files = {"gres.conf": devices} | (files or {})
        if gpus:
            # Each node has GPUs of these types. Slurm asks only that a device's file is a device.
            paths = [self.folder / f"nvidia{number}" for number in range(len(gpus))]
            for path in paths:
                path.symlink_to("/dev/null")
            counts = ",".join(f"gpu:{kind}:{count}" for kind, count in Counter(gpus).items())
            lines += ["GresTypes=gpu", f"NodeName=DEFAULT Gres={counts}"]
            devices = "".join(map("Name=gpu Type={} File={}\n".format, gpus, paths))
            files = {"gres.conf": devices} | (files or {})
        for node in self.nodes:
            where = f"NodeHostname={host} NodeAddr={address} Port={free_port()}"
            lines.append(f"NodeName={node} {where} CPUs={cpus} RealMemory=1000")
            (self.folder / node).mkdir()
        for partition in ("main Nodes=ALL Default=YES MaxTime=60", *partitions):
            lines.append(f"PartitionName={partition}")
        files = {"slurm.conf": "\n".join(lines) + "\n", "plugstack.conf": ""} | (files or {})
        if slurm_version() >= (23, 11):
            files["cgroup.conf"] = "CgroupPlugin=disabled\n"
        for name, text in files.items():
            (self.folder / name).write_text(text.replace("{folder}", str(self.folder)))
        (self.folder / "state").mkdir()

    def __enter__(self):
        try:
            self._boot()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, kind, error, trace):
        try:
            # A job's processes would outlive its slurmd.
            if "slurmctld" in self.processes:
                self.clear()
        finally:
            for name in reversed(list(self.processes)):
                self.stop(name)
            for log in self.folder.glob("*.log") if kind else ():
                print(
                    f"--- {log.name}", *log.read_text(errors="replace").splitlines()[-25:], sep="\n"
                )
            shutil.rmtree(self.folder, ignore_errors=True)

    def _boot(self):
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        paths = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder}/munge.{suffix}" for option, suffix in paths.items()]
        self.start("munged", needs.program("munged"), "--foreground", "--force", *options)
        wait_for((self.folder / "munge.sock").exists, pause_s=0.05)
        self._start_slurmctld()
        for node in self.nodes:
            self.start(node, needs.program("slurmd"), "-D", "-N", node)
        states = ("sinfo", "-hN", "-p", "main", "-o", "%t")
        wait_for(lambda: self.run(*states).split() == ["idle"] * len(self.nodes), pause_s=0.1)

    def log(self, name):
        return self.folder / f"{name}.log"

    def start(self, name, *command, **environment):
        with self.log(name).open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command,
                env=self.env | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def stop(self, name, how=signal.SIGTERM):
        if (process := self.processes.pop(name, None)) is None:
            return
        process.send_signal(how)
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def run(self, *command, check=True):
        done = subprocess.run(
            list(map(str, command)), env=self.env, capture_output=True, text=True, timeout=120
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def clear(self):
        """Ends every job."""
        if ids := set(self.run("squeue", "-ah", "-o", "%F", check=False).split()):
            self.run("scancel", "--quiet", "--state=PENDING", *ids, check=False)
            self.run("scancel", "--quiet", *ids, check=False)
            wait_for(lambda: not self.run("squeue", "-ah", check=False), pause_s=0.2)

    def sbatch(self, *options, command="sleep 900"):
        where = (f"--chdir={self.folder}", "--output=/dev/null")
        return self.run("sbatch", "--parsable", *where, *options, f"--wrap={command}")

    def field(self, job_id, name):
        """Asks Slurm itself, and not our adapter."""
        rows = self.run("squeue", "-ah", "-t", "all", "-O", f"JobArrayID:|,{name}:").splitlines()
        return next((row.partition("|")[2] for row in rows if row.startswith(f"{job_id}|")), None)

    def wait_until(self, job_id, state, timeout_s=60, each=lambda: None):
        wait_for(lambda: self.field(job_id, "State") == state, timeout_s, each)

    def submit(self, limit_s, name="job", held=False):
        return self.sbatch(f"--time={limit_s // 60}", f"--job-name={name}", *["--hold"] * held)

    def set_limit(self, job_id, limit_s):
        self.run("scontrol", "update", f"JobId={job_id}", f"TimeLimit={limit_s // 60}")

    def shown(self, job_id):
        return self.run("scontrol", "show", "job", job_id)

    def requeue(self, job_id):
        self.run("scontrol", "requeue", job_id)

    def suspend(self, job_id):
        self.run("scontrol", "suspend", job_id)

    def cancel(self, job_id):
        self.run("scancel", job_id)

    @contextlib.contextmanager
    def outage(self):
        """The controller hangs."""
        self.processes["slurmctld"].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes["slurmctld"].send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def shutdown(self):
        """The controller stops, and starts again from its saved state."""
        self.stop("slurmctld")
        try:
            yield
        finally:
            self._start_slurmctld()

    def _start_slurmctld(self):
        self.start("slurmctld", needs.program("slurmctld"), "-D")
        wait_for(lambda: "is UP" in self.run("scontrol", "ping", check=False), pause_s=0.1)

    def lastlap(self, *arguments, check=True):
        return self.run(sys.executable, "-m", "lastlap", *arguments, check=check)

    def initialise(self, *options, settings="", listen=None, name="etc"):
        """Runs the real `init`. `settings` begin inside [extend]."""
        listen = listen or f"127.0.0.1:{free_port()}"
        self.lastlap("init", self.folder / name, "--scheduler=slurm", "--listen", listen, *options)
        config = self.folder / name / "lastlap.toml"
        text = config.read_text().replace("[controller]", '[controller]\nmetrics = ""', 1)
        config.write_text(text + settings)
        self.env["LASTLAP_CONFIG"] = str(config)

    def serve(self, *arguments, name=None, **environment):
        self.start(name or arguments[0], sys.executable, "-m", "lastlap", *arguments, **environment)

    def ask(self, *arguments):
        """Tries again, since a loaded machine can keep the controller from answering in time."""
        return json.loads(wait_for(lambda: self.lastlap(*arguments, "--json", check=False), 120))
