import pytest

from tests.plugin.pbs.server import fake_server, live_server


@pytest.fixture
def fake_pbs(tmp_path):
    return fake_server(tmp_path)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with live_server(tmp_path_factory.mktemp("pbs")) as server:
        yield server


@pytest.fixture(params=["fake_pbs", pytest.param("live", marks=pytest.mark.live)])
def pbs(request):
    """Runs a test against the fake, and against a real server where there is one."""
    server = request.getfixturevalue(request.param)
    server.adapter = server.new_adapter()
    yield server
    server.qmgr("set server scheduling=true")
    server.clear()
    (server.folder / "targets").unlink(missing_ok=True)
