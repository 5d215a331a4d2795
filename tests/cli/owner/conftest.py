import tempfile
from pathlib import Path

import pytest

from tests.cli.rig import Rig


@pytest.fixture
def socket_path():
    """A socket's path may have only 107 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder, "socket")


@pytest.fixture
def rig(tmp_path, socket_path):
    with Rig(tmp_path) as rig:
        rig.served = rig.serve_owners(socket_path)
        yield rig
