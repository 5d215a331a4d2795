import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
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


@pytest.fixture(scope="session")
def public_data():
    """The folder of other people's logs and counters, which the project may not ship."""
    if not os.environ.get("LASTLAP_DATA"):
        pytest.skip("LASTLAP_DATA does not name the folder of public logs and counters")
    return Path(os.environ["LASTLAP_DATA"])


@pytest.fixture(scope="session")
def lastlap():
    """Runs the real command and returns the finished process."""

    def run(*arguments, **options):
        options = {"capture_output": True, "text": True, "timeout": 300} | options
        return subprocess.run([sys.executable, "-m", "lastlap", *map(str, arguments)], **options)

    return run
