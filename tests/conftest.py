import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests import needs
from tests.gpus import stand_in
from tests.smtp import SmtpServer

#: These take minutes and other people's software, and run from make/sites.mk.
collect_ignore = ["sites"]

# Tables take their width from this, in the tests and in the commands that they start.
os.environ.pop("COLUMNS", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "fuzz",
    derandomize=False,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "2000")),
    database=None,
    print_blob=True,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection():
    # Hypothesis also draws constants from whichever modules are loaded, which varies with the order
    # that the tests run in. Without those, a seeded test meets the same examples every time.
    if settings().derandomize:
        providers._get_local_constants = lambda: providers._local_constants


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A worker cannot send captured output that holds undecodable bytes, as fuzzed logs do."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope="session")
def public_data():
    """The folder of other people's logs and counters, which the project may not ship."""
    if not os.environ.get("LASTLAP_DATA"):
        pytest.skip("LASTLAP_DATA does not name the folder of public logs and counters")
    return Path(os.environ["LASTLAP_DATA"])


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return stand_in.build(tmp_path_factory.mktemp("nvml"), needs.program("gcc"))


@pytest.fixture
def gpus(nvml_library):
    """Eight idle GPUs behind the stand-in for NVIDIA's library. Any user's job may claim one."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield stand_in.StandInGpus(nvml_library, folder)


@pytest.fixture
def smtp():
    server = SmtpServer()
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def lastlap():
    """Runs the real command and returns the finished process."""

    def run(*arguments, **options):
        options = {"capture_output": True, "text": True, "timeout": 300} | options
        return subprocess.run([sys.executable, "-m", "lastlap", *map(str, arguments)], **options)

    return run
