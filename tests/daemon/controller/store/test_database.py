import gzip
import secrets
import sqlite3
from contextlib import closing

import pytest

from lastlap.core.errors import FormatError
from lastlap.core.keys import create_keys
from lastlap.core.wire.admin import AskBudgets
from lastlap.daemon.controller.service import open_controller
from lastlap.daemon.controller.store.database import FILE_NAME, BusyError, open_database
from tests.daemon.controller.site import Site
from tests.paced import paced
from tests.released.files import RELEASED, recorded

DAY = 86400


def run_sql(script):
    def harm(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(script)

    return harm


def overwrite(start):
    return lambda path: path.write_bytes(path.read_bytes()[:start].ljust(path.stat().st_size, b"x"))


def flip_a_bit_of_the_past(path):
    with closing(sqlite3.connect(path)) as db, db:
        body = bytearray(*db.execute("SELECT body FROM readings").fetchone())
        body[body.index(b"\xa6newest") - 20] ^= 1
        db.execute("UPDATE readings SET body = ?", (body,))


HARMS = {
    "a flipped bit": (flip_a_bit_of_the_past, "is damaged"),
    "not SQLite": (overwrite(0), "is damaged"),
    "pages overwritten": (overwrite(4096), "is damaged"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "is damaged"),
    "a garbled job": (run_sql("UPDATE attempts SET body = '{'"), "is damaged"),
    "garbled readings": (run_sql("UPDATE readings SET body = x'c1'"), "is damaged"),
    "newer": (run_sql("PRAGMA user_version = 99"), "format 99, from a newer lastlap"),
    "another program's": (run_sql("PRAGMA application_id = 1"), "is not a lastlap database"),
}


@pytest.mark.parametrize(("harm", "complaint"), HARMS.values(), ids=HARMS)
def test_a_database_that_cannot_be_used_is_named_and_kept(tmp_path, harm, complaint):
    with closing(Site(tmp_path, listen=f"ipc://@lastlap-test-{secrets.token_hex(8)}")) as site:
        site.start(paced(60), 0.5)
    create_keys(site.config.keys)
    path = site.config.state / FILE_NAME
    harm(path)
    before = path.read_bytes()
    with pytest.raises(FormatError, match=complaint) as raised, open_controller(site.config):
        pass
    assert str(path) in str(raised.value)
    # The header holds a count of transactions.
    assert path.read_bytes()[100:] == before[100:]


def test_a_second_controller_on_the_same_state_is_refused_until_the_first_has_gone(tmp_path):
    with open_database(tmp_path), pytest.raises(BusyError), open_database(tmp_path):
        pass
    with open_database(tmp_path) as db:
        assert db.execute("SELECT count(*) FROM lease").fetchone() == (1,)


def test_after_a_failed_write_the_queue_is_stored_anew_and_no_readings_are_left_behind(site):
    site.show(full=True)
    site.start(paced(60), 0.5)
    site.db.execute("DELETE FROM attempts")
    site.db.commit()
    site.dispatcher.roll_back()
    assert site.show().wants_full
    site.dispatcher.prune(site.now)
    assert site.db.execute("SELECT count(*) FROM samples").fetchone() == (0,)


def upgraded(site, script=""):
    """Opens the first release's database, after `script` has been run on it."""
    site.close()
    path = site.config.state / FILE_NAME
    path.write_bytes(gzip.decompress((RELEASED / "lastlap.db.gz").read_bytes()))
    run_sql(script)(path)
    site.now = recorded("queue.json")["now"]
    site.restart()


def test_a_database_of_format_1_becomes_like_a_new_one_and_its_jobs_expire(site):
    def layout():
        names = site.db.execute("SELECT name FROM sqlite_master ORDER BY 1").fetchall()
        return {name: site.db.execute(f"PRAGMA table_info({name})").fetchall() for (name,) in names}

    new = layout()
    upgraded(site)
    site.restart()
    assert layout() == new
    for days, kept in ((0, True), (91, False)):
        site.dispatcher.prune(site.now + days * DAY)
        assert bool(site.db.execute("SELECT 1 FROM attempts WHERE settled").fetchone()) == kept


@pytest.mark.parametrize(("granted_ahead_s", "ahead_s"), [(1000 * DAY, 0), (0, 1000 * DAY)])
def test_grants_of_format_1_count_for_one_window_whatever_the_clock(site, granted_ahead_s, ahead_s):
    upgraded(site, f"UPDATE decisions SET time = time + {granted_ahead_s}")
    site.now += ahead_s
    assert site.ask(AskBudgets(30 * DAY)).drawn
    site.now += 31 * DAY
    assert not site.ask(AskBudgets(30 * DAY)).drawn
