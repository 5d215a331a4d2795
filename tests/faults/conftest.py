import subprocess

import pytest

from tests import needs
from tests.faults.processes import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def unshare():
    """The start of a command that runs as root of new namespaces."""
    command = [needs.program("unshare"), "--map-root-user"]
    if subprocess.run([*command, "--mount", "--net", "true"], capture_output=True).returncode:
        pytest.skip("this account cannot make namespaces")
    return command
