import json
import os
import re
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from lastlap.admin.doctor.node import CAPABILITIES
from tests import needs

DEPLOY = Path(__file__).parents[2] / "deploy"
UNITS = sorted(DEPLOY.glob("systemd/*.service"))


def analysed(*arguments):
    command = [needs.program("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_unit_is_valid_with_its_drop_ins(unit, tmp_path):
    text = unit.read_text().replace("/opt/lastlap/bin/lastlap", shutil.which("true"))
    for drop_in in DEPLOY.glob(f"systemd/drop-ins/{unit.stem.removeprefix('lastlap-')}-*"):
        text += drop_in.read_text()
    (tmp_path / unit.name).write_text(text)
    done = analysed("verify", "--man=no", "--recursive-errors=no", tmp_path / unit.name)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("name", "most"), [("controller", 20), ("hook", 20), ("node", 35), ("login", 20)]
)
def test_a_unit_stays_hardened(name, most):
    unit = DEPLOY / f"systemd/lastlap-{name}.service"
    done = analysed("security", "--offline=true", f"--threshold={most}", unit)
    assert done.returncode == 0, done.stdout[-200:] + done.stderr


def test_the_node_unit_grants_what_doctor_asks_for():
    text = (DEPLOY / "systemd/lastlap-node.service").read_text()
    granted = re.search("^AmbientCapabilities=(.*)", text, re.MULTILINE)[1].split()
    assert set(granted) == {*CAPABILITIES, "CAP_PERFMON"}


@pytest.mark.skipif(os.geteuid() != 0, reason="install.sh runs only as root")
@pytest.mark.parametrize(
    ("level", "asked", "added"), [(2, [], False), (3, [], True), (2, ["node-sys-admin"], True)]
)
def test_install_adds_the_drop_ins_that_the_kernel_and_the_gpus_need(tmp_path, level, asked, added):
    """On a copy of the script whose absolute paths lead into a folder. It makes no account."""
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    script = tmp_path / "deploy/systemd/install.sh"
    script.write_text(re.sub(r"/(?=(etc|usr|opt|proc|run)/)", f"{tmp_path}/", script.read_text()))
    for name in ("opt/lastlap/bin", "usr/local/bin", "proc/sys/kernel", "stand-ins"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/perf_event_paranoid").write_text(f"{level}\n")
    programs = (f"stand-ins/{name}" for name in ("runuser", "systemd-sysusers", "systemd-tmpfiles"))
    for name in ("opt/lastlap/bin/lastlap", *programs):
        (tmp_path / name).symlink_to(shutil.which("true"))
    path = f"{tmp_path}/stand-ins:{os.environ['PATH']}"
    subprocess.run([script, *asked], env={"PATH": path}, check=True)
    drop_in = tmp_path / "etc/systemd/system/lastlap-node.service.d/node-sys-admin.conf"
    assert drop_in.exists() == added
    assert not drop_in.with_stem("node-gpus").exists()
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    subprocess.run([script], env={"PATH": path}, check=True)
    assert drop_in.with_stem("node-gpus").exists()


def test_each_service_has_an_account_that_alone_may_read_its_key():
    accounts = re.findall(r"^u (\S+)", (DEPLOY / "systemd/sysusers.conf").read_text(), re.M)
    owners = (DEPLOY / "systemd/tmpfiles.conf").read_text()
    groups = dict(re.findall(r"/(\w+)\.secret +0640 root (\S+)", owners))
    for unit in UNITS:
        user = re.search("^User=(.*)", unit.read_text(), re.MULTILINE)[1]
        assert user in accounts and groups[unit.stem.removeprefix("lastlap-")] == user
    assert len(set(groups.values())) == 5


def test_the_dashboard_has_a_query_in_every_panel():
    panels = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())["panels"]
    assert all("lastlap_" in target["expr"] for panel in panels for target in panel["targets"])
    assert len({panel["id"] for panel in panels}) == len(panels)


def test_the_example_command_mails_the_owner_of_an_extended_job_alone():
    needs.program("curl")
    said = []

    def serve(server):
        with server.accept()[0] as peer, peer.makefile("rb") as lines:
            peer.sendall(b"220 ready\r\n")
            in_body = False
            for line in lines:
                said.append(line.decode().strip())
                in_body = line == b"DATA\r\n" or (in_body and line != b".\r\n")
                peer.sendall(
                    b"354 go\r\n" if line == b"DATA\r\n" else b"250 ok\r\n" * (not in_body)
                )

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=serve, args=[server], daemon=True)
        thread.start()
        values = {"JOB": "7", "USER": "ann", "ACTION": "extend", "REASON": "It needs $(5m)."}
        variables = {f"LASTLAP_{name}": value for name, value in values.items()}
        variables |= {
            "PATH": os.environ["PATH"],
            "SMTP_URL": "smtp://{}:{}".format(*server.getsockname()),
        }
        for outcome in ("observed", "applied"):
            script = DEPLOY / "monitoring/mail-owner.sh"
            subprocess.run([script], env=variables | {"LASTLAP_OUTCOME": outcome}, check=True)
            assert bool(said) == (outcome == "applied")
        thread.join()
    assert "RCPT TO:<ann>" in said and "It needs $(5m)." in said
