"""A reader that remembers the last listing gives what a new one does."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastlap.core.errors import LastlapError, UnreachableError
from lastlap.plugin.pbs.commands import PbsCommands
from lastlap.plugin.pbs.formats import USED
from lastlap.plugin.pbs.reader import QueueReader
from lastlap.plugin.pbs.site import PbsSite
from lastlap.plugin.subprocesses import Reply
from tests.damage import damaged_text
from tests.plugin.pbs.fake import read_jobs
from tests.plugin.pbs.test_fuzz import ODD_VALUES
from tests.plugin.pbs.test_listings import STATUS, Replay, captured

LISTINGS = ("all_x_t.json", "odd_names_v23.06.json", "running_v23.06.json", "queued_top_job.json")
CLOCKS = ("timestamp", "walltime", "cput", "mtime", "comment")
VALUES = (
    *ODD_VALUES,
    *("R", "Q", "F", "00:00:40", "01:00:00", "1798186278", "Fri Dec 25 06:00:00 2026"),
    "[lastlap/1 requested_s=60 limit_s=90]",
    r"\u005blastlap\/1 until=5 hold=shield]",
    'x","job_state":"S',
    'x"},"y":{"walltime":"7',
)
QUEUES = {"workq": {}}
SITES = (
    PbsSite(queues=QUEUES),
    PbsSite(queues=QUEUES, stopped=frozenset(QUEUES)),
    PbsSite(queues=QUEUES, reserved_queues=frozenset(QUEUES)),
    PbsSite(queues=QUEUES, vnodes={"pbs1": {"resources_available.host": "other"}}),
    PbsSite(queues=QUEUES | {"urgent": {}}),
    PbsSite(),
)


class Qstat:
    """Shows one listing after another to one reader."""

    def __init__(self):
        self.replay = Replay("")
        self.reader = QueueReader(PbsCommands(self.replay), lambda: 1798190000.0)

    def read(self, text, site=SITES[0]):
        self.replay.reply = Reply("qstat", 0, text, "")
        try:
            return self.reader.queue(site)
        except LastlapError as error:
            return str(error)


def assert_as_new(*readings):
    qstat = Qstat()
    for text, site in readings:
        assert qstat.read(text, site) == Qstat().read(text, site)


@st.composite
def edited(draw, text):
    """With one line given another value, dropped, doubled or moved; as often as not a clock."""
    lines = text.split("\n")
    keys = {i: m for i, line in enumerate(lines) if (m := re.match(r'\s+"(\w+)":\s*(?=\S)', line))}
    clocks = [i for i in keys if keys[i][1] in CLOCKS]
    at = draw(st.sampled_from(clocks or list(keys)) | st.sampled_from(list(keys)))
    how = draw(st.sampled_from(("quoted", "quoted", "quoted", "bare", "drop", "double", "move")))
    if how in ("quoted", "bare"):
        value = draw(st.sampled_from(VALUES))
        value = f'"{value}"' if how == "quoted" else value
        lines[at] = keys[at][0] + value + "," * lines[at].endswith(",")
    else:
        line = lines[at] if how == "double" else lines.pop(at)
        if how != "drop":
            lines.insert(at + draw(st.integers(0, 9)), line)
    return "\n".join(lines)


@pytest.mark.fuzz
@pytest.mark.parametrize("name", LISTINGS)
@settings(max_examples=max(settings().max_examples, 150))
@given(data=st.data())
def test_whatever_changes_between_listings_is_seen(name, data):
    text, site = captured(name), SITES[0]
    readings = [(text, site)]
    for _ in range(3):
        text = data.draw(edited(text))
        site = data.draw(st.just(site) | st.sampled_from(SITES))
        readings.append((text, site))
    assert_as_new(*readings, readings[0])


@pytest.mark.fuzz
@given(damaged_text(captured("all.json")))
def test_damage_is_not_hidden_by_a_good_listing_nor_outlasts_it(text):
    assert_as_new(*((each, SITES[0]) for each in (captured("all.json"), text, text) * 2))


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize("key", CLOCKS)
def test_any_value_of_any_clock_is_read_as_by_a_new_reader(key, value):
    # A finished job with no obittime ends at its mtime.
    text = captured("all_x_t.json").replace('"obittime"', '"other"', 3)
    # The requested walltime, which comes after `select`, stays as it is.
    pattern = rf'("select".*\s+"walltime".*)|("{key}":\t)[^\n]*?(?=,?\n)'
    later = re.sub(pattern, lambda match: match[1] or f'{match[2]}"{value}"', text)
    assert_as_new((text, SITES[0]), (later, SITES[0]), (text, SITES[0]))


@pytest.mark.parametrize("site", SITES[1:])
def test_a_change_to_the_site_reaches_jobs_that_have_not_changed(site):
    listed = '"Resource_List":\t{\n\t\t\t\t"preempt_targets":\t"queue=workq",'
    text = captured("all.json").replace('"Resource_List":\t{', listed)
    assert Qstat().read(text, site) != Qstat().read(text)
    assert_as_new((text, SITES[0]), (text, site), (text, SITES[0]))


@pytest.mark.parametrize("name", ["running.json", "running_v23.06.json"])
def test_a_job_is_not_parsed_again_when_only_its_clocks_move(name):
    text = captured(name)
    later = re.sub(r'"00:0[01]:\d\d"', '"00:02:00"', text).replace("Job run", "Still running")
    later = re.sub(r'("mtime":\s*"Fri Dec) 25', r"\1 26", later)
    known = read_jobs(text).digests
    assert list(read_jobs(later, known).records.values()) == [{USED: "00:02:00"}]
    moved = later.replace("workq", "other")
    assert read_jobs(moved, known) == read_jobs(moved)


def test_a_dead_server_is_an_error_however_much_is_remembered():
    qstat = Qstat()
    before = qstat.read(captured("all.json"))
    err = captured("server_down.json.stderr")
    qstat.replay.reply = Reply("qstat", 255, captured("server_down.json"), err)
    with pytest.raises(UnreachableError):
        qstat.reader.queue(SITES[0])
    assert qstat.read(captured("all.json")) == before


def test_a_known_job_that_is_listed_twice_is_not_believed():
    qstat, text = Qstat(), captured("all.json")
    whole, _ = qstat.read(text)
    seen, unreadable = qstat.read(text.replace('"3.pbs1":', '"2.pbs1":'))
    assert (len(seen), unreadable) == (len(whole) - 2, 1)


def test_a_value_cannot_close_its_job_and_open_another():
    text = captured("all.json")
    forged = text.replace('"acct1"', '"acct1"},"99.pbs1":{"job_state":"R"')
    listing = read_jobs(forged)
    assert (set(listing.records), listing.unreadable) == (
        set(read_jobs(text).records) - {"2.pbs1"},
        1,
    )


@pytest.mark.parametrize("name", [n for n in STATUS if n.endswith(".json") and "odd_env" not in n])
def test_job_by_job_gives_what_the_whole_document_does(name):
    text = captured(name)
    assert read_jobs(text) == read_jobs(text.replace("\n", " "))


@pytest.mark.parametrize(
    "relaid",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text + "A wrapper's parting words\n",
        lambda text: text.replace("\t", "  "),
    ],
)
def test_a_listing_that_is_laid_out_otherwise_is_read(relaid):
    text = captured("all.json")
    assert read_jobs(relaid(text)) == read_jobs(text)
