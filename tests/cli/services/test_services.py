"""The services as processes: reloading, metrics, and the command run on each decision."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cli.rig import cli, initialised, patience
from tests.plugin.slurm.cluster import free_port
from tests.plugin.stage import wait_for

MONITORING = Path(__file__).parents[3] / "deploy/monitoring"


class Services(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.enter_context(patience())
        self.path = initialised(folder)
        self.log = folder / "log"

    def start(self, name, ready, **options):
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "lastlap", name, "--config", self.path]
            self.process = self.enter_context(subprocess.Popen(command, stderr=log, **options))
        self.callback(self.process.terminate)
        self.logged(ready)

    def logged(self, text, times=1):
        wait_for(lambda: self.log.read_text().count(text) >= times, pause_s=0.02)

    def edit(self, old, new):
        assert old in self.path.read_text()
        self.path.write_text(self.path.read_text().replace(old, new))

    def reload(self, old, new, expected):
        before = self.log.read_text().count(expected)
        self.edit(old, new)
        self.process.send_signal(signal.SIGHUP)
        self.logged(expected, before + 1)


@pytest.fixture
def services(tmp_path, monkeypatch):
    # These stand in front of whatever Slurm this host has.
    (tmp_path / "bin").mkdir()
    for name in ("scontrol", "squeue", "sinfo", "scancel"):
        (tmp_path / "bin" / name).symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    with Services(tmp_path) as services:
        yield services


def scraped(port):
    with suppress(OSError):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as answer:
            return answer.read().decode()
    return ""


def test_the_controller_reloads_and_keeps_the_old_configuration_if_the_new_is_bad(services):
    told = services.path.with_name("told")
    command = json.dumps(["sh", "-c", f"cat >>{told}"])
    services.start("controller", "listening on")
    services.reload("[controller]", f"[controller]\non_decision = {command}", "reloaded")
    services.reload("on_decision", "on_decison", "did you mean 'controller.on_decision'")
    services.reload("on_decison", 'bundles = ["none"]\non_decision', "is not a model bundle")
    assert cli("pause", "--config", services.path).status == 0
    wait_for(lambda: told.exists() and told.read_text().endswith("\n"), pause_s=0.02)
    assert json.loads(told.read_text())["action"] == "pause"
    reset = cli("reset-trust", "ann", "--config", services.path)
    assert reset.out == "No source was ignored for ann running any program.\n"
    services.edit('bundles = ["none"]', "")
    services.reload('state = "state"', 'state = "other"', "only a restart changes state")
    services.process.terminate()
    assert services.process.wait() == 0


def test_metrics_wait_for_their_port_and_cover_the_alerts_and_the_dashboard(services):
    port = free_port()
    services.edit('metrics = ""', f'metrics = "127.0.0.1:{port}"')
    with socket.create_server(("127.0.0.1", port)):
        services.start("controller", "no metrics until")
        assert cli("pause", "--config", services.path).status == 0
    counted = 'lastlap_decisions_total{action="pause",outcome="applied"} 1.0'
    text = wait_for(lambda: counted in (text := scraped(port)) and text, pause_s=0.2)
    assert "lastlap_paused 1.0" in text
    families = list(text_string_to_metric_families(text))
    labels = {label for family in families for sample in family.samples for label in sample.labels}
    assert not labels & {"job", "id", "user", "node"}
    served = set(re.findall(r"^# TYPE (lastlap_\w+)", text, re.MULTILINE))
    for name in ("alerts.yml", "dashboard.json"):
        assert set(re.findall(r"lastlap_\w+", (MONITORING / name).read_text())) <= served
    page = (MONITORING.parents[1] / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"lastlap_\w+", page)) == served


@pytest.mark.parametrize("name", ["controller", "hook", "node"])
def test_a_service_can_be_reloaded_as_soon_as_it_tells_systemd_that_it_is_ready(services, name):
    address = f"lastlap-test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{address}")
        systemd.settimeout(120)
        services.start(name, "", env=os.environ | {"NOTIFY_SOCKET": f"@{address}"})
        assert systemd.recv(100) == b"READY=1"
    services.reload("[extend]", "[extend]", "reloaded")


def test_the_hook_takes_a_new_mode_on_hangup(services):
    services.start("hook", "extend observe")
    services.reload('mode = "observe"', 'mode = "act"', "extend act")
    services.reload('mode = "act"', 'mode = "on"', "is not one of off, observe, act")
    assert services.process.poll() is None


def test_the_node_daemon_starts_anew_only_for_sound_settings_of_its_own(services):
    services.start("node", "reports to")
    services.reload('mode = "observe"', 'mode = "act"', "reloaded")
    services.reload("[node]", '[node]\nevents = ["cykles"]', "keeping the old")
    assert services.log.read_text().count("reports to") == 1
    services.reload('"cykles"', "", "reports to")
    services.process.terminate()
    assert services.process.wait() == 0


def test_a_signal_that_lands_inside_a_wait_still_stops_the_service():
    script = """
import signal
from lastlap.cli.services.process import start_service
stop = start_service()
with stop._cond:  # As Event.wait does, before and after it sleeps.
    signal.raise_signal(signal.SIGTERM)
stop.wait()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
