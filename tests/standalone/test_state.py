from lastlap.core.profile_files import profile_paths, write_profile
from lastlap.daemon.controller.jobs.completion import INBOX
from lastlap.daemon.controller.store.collected_profiles import FOLDER
from lastlap.daemon.controller.store.database import open_database
from lastlap.standalone.state import temporary_copy
from tests.paced import paced


def names(folder):
    return {path.name for path in profile_paths(folder)}


def test_a_borrower_gets_the_runs_that_wait_in_the_inbox_and_returns_only_its_own(tmp_path):
    waiting = write_profile(paced(10), tmp_path / INBOX)
    with open_database(tmp_path), temporary_copy(tmp_path) as copy:
        assert names(copy / INBOX) == {waiting.name}
        waiting.unlink()
        own = write_profile(paced(20), copy / FOLDER)
    assert names(tmp_path / INBOX) == {own.name}
