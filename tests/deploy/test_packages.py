"""What can be known of the packages without building them. `make test-install` installs them."""

import os
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from lastlap.cli.commands import TASKS
from make.packages import HEAD, NODE, NODE_LIBRARIES, NOT_ON_NODES, ROOT

WITHOUT = """
import pkgutil, sys
sys.modules.update(dict.fromkeys(sys.argv[1].split()))
import click, lastlap.daemon.node as daemon, rich.cells
from lastlap.cli import lastlap, main
from lastlap.core.text_files import decode
for module in pkgutil.walk_packages(daemon.__path__, "lastlap.daemon.node."):
    __import__(module.name)
for name in sys.argv[2].split():
    assert lastlap.get_command(click.Context(lastlap), name)
assert decode(b"caf\\xe9")
sys.argv[1:] = ["demo"]
main()
"""


def test_the_nodes_package_has_all_that_its_commands_import_and_explains_the_rest():
    lacking = [f"lastlap.{part.replace('/', '.')}" for part in NOT_ON_NODES] + [
        module
        for module, libraries in packages_distributions().items()
        if not NODE_LIBRARIES & set(map(canonicalize_name, libraries))
    ]
    commands = [*TASKS["Your own jobs"], *TASKS["Inside a job"], "explain", "node", "doctor"]
    command = [sys.executable, "-c", WITHOUT, " ".join(lacking), " ".join(commands)]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "this host has only the package lastlap-node" in line


def test_every_unit_is_in_one_package():
    units = [path.name for path in ROOT.glob("deploy/*/lastlap-*")]
    assert sorted(NODE.units + HEAD.units) == sorted(units)


@pytest.mark.parametrize(
    ("step", "arguments", "called"),
    [
        ("postinst", ["configure", ""], ["install.sh"]),
        ("postinst", ["1"], ["install.sh"]),
        ("postinst", ["configure", "0.1.0-1"], ["daemon-reload", "try-restart"]),
        ("postinst", ["2"], ["daemon-reload", "try-restart"]),
        ("prerm", ["upgrade", "0.1.0-2"], []),
        ("prerm", ["1"], []),
        ("prerm", ["remove"], ["stop", "--quiet"]),
        ("prerm", ["0"], ["stop", "--quiet"]),
    ],
)
def test_dpkg_and_rpm_restart_on_an_upgrade_and_stop_only_on_removal(
    tmp_path, step, arguments, called
):
    """With stand-ins for every program, of which systemctl always fails."""
    for name, text in (("systemctl", 'echo "$1"; exit 1'), ("systemd-sysusers", "")):
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    script = NODE.script(step).replace("/run/systemd/system", os.sep)
    script = script.replace("/usr/share/lastlap/deploy/systemd/", "echo ")
    command = ["/bin/sh", "-c", script, step, *arguments]
    assert subprocess.check_output(command, env={"PATH": tmp_path}, text=True).split() == called
