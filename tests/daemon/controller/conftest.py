import sys
from contextlib import closing

import pytest

from lastlap.daemon.controller.jobs.attempts import Attempt
from tests.daemon.controller.site import Site


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture(autouse=True)
def only_its_own_module_writes_an_attempt():
    """Checked in every test of the controller. Its readings are a `Mapping`, which mypy guards."""
    writers = set()

    def write(attempt, name, value):
        writers.add(sys._getframe(1).f_globals["__name__"])
        object.__setattr__(attempt, name, value)

    Attempt.__setattr__ = write
    yield
    del Attempt.__setattr__
    assert writers <= {Attempt.__module__}
