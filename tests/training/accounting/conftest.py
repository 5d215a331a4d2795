from zoneinfo import ZoneInfo

import pytest

from lastlap.training.accounting.log import Log
from lastlap.training.accounting.values import Calendar


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads files with these contents as one log, and returns its jobs and its problems."""
    folder = tmp_path_factory.mktemp("logs")

    def read(*contents, zone="UTC", pattern=None, columns=""):
        paths = [folder / f"log{n}" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        calendar = Calendar(ZoneInfo(zone), pattern)
        log = Log(paths, columns=columns.split(",") if columns else (), calendar=calendar)
        return list(log.distinct_jobs()), log.problems

    return read
