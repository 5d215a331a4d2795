"""Whatever PBS prints, and whatever its files hold, the result is a value or a plain error."""

import math
import os
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.jobs import Job
from lastlap.plugin.backends import default_config
from lastlap.plugin.pbs.adapter import Pbs
from lastlap.plugin.pbs.sched_files import read_dedicated_time, read_policy
from lastlap.plugin.subprocesses import Reply
from tests.damage import damaged
from tests.plugin.pbs.fake import Piecewise, read_jobs
from tests.plugin.pbs.test_listings import CAPTURED, captured, snapshot

pytestmark = pytest.mark.fuzz

JSON = ("all.json", "odd_names_v23.06.json", "queued_top_job.json", "finished_walltime_kill.json")
TEXT = ("running.txt", "running_fw.txt", "array_subjob_done.txt", "odd_env_function.txt")
SITE = {
    "qstat -B -f -F json": "server.json",
    "qstat -Q -f -F json": "queues.json",
    "pbsnodes -a -v -F json": "pbsnodes_with_resv.json",
    "pbs_rstat -f": "reservation.txt",
    "qmgr -c list sched": "sched_defaults.txt",
}
ODD_VALUES = ("", "-1", "nan", "1e999", "9" * 400, "@", "²", "\udcff", "\0", "1:2:3:4", "[1]")


@st.composite
def broken(draw, name):
    return os.fsdecode(draw(damaged((CAPTURED / name).read_bytes())))


@st.composite
def misvalued(draw, name):
    """Still well formed, so that the damage gets past the format to the fields."""
    lines = captured(name).split("\n")
    at = draw(st.sampled_from([i for i, line in enumerate(lines) if _key(line)]))
    value, key = draw(st.sampled_from(ODD_VALUES)), _key(lines[at])
    comma = "," if lines[at].endswith(",") else ""
    lines[at] = f"{key}{value}" if name.endswith(".txt") else f'{key}"{value}"{comma}'
    return "\n".join(lines)


def _key(line):
    for separator in (" = ", '":\t', '":'):
        if separator in line and not line.endswith("{"):
            return line.partition(separator)[0] + separator
    return None


def assert_usable(seen):
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(seen.jobs), type=list[Job]) == seen.jobs
    assert all(math.isfinite(job.elapsed_s) and job.elapsed_s >= 0 for job in seen.jobs)
    assert all(node.cores >= node.free >= 0 for node in seen.nodes.values())
    # These names go into reasons, which the journal stores.
    msgspec.msgpack.encode([*seen.nodes, *(each.name for each in seen.reservations or ())])


class Cluster(Piecewise):
    """The captured site with one answer replaced."""

    def __init__(self, call, out):
        super().__init__(1, {})
        self.answers = {each: captured(name) for each, name in SITE.items()} | {call: out}
        self.answers["qstat -f -F json -t"] = captured("running.json")

    def run(self, program, *arguments):
        out = "" if program == "qselect" else self.answers[" ".join((program, *arguments))]
        return Reply(program, 0, out, "")


@given(st.sampled_from(JSON + TEXT).flatmap(lambda name: broken(name) | misvalued(name)))
def test_a_damaged_listing_of_jobs(text):
    with suppress(LastlapError):
        assert_usable(snapshot(text))


@pytest.mark.parametrize("call", SITE)
@given(data=st.data())
def test_a_damaged_answer_about_the_site_hides_no_job(call, data):
    out = data.draw(broken(SITE[call]) | misvalued(SITE[call]))
    adapter = Pbs(default_config("pbs"), Cluster(call, out))
    seen = adapter.snapshot()
    assert [job.id for job in seen.jobs] == ["2.pbs1"]
    assert_usable(seen)
    with suppress(LastlapError):
        adapter.features()


def test_a_priority_that_is_no_number_is_only_a_gap():
    call = "qmgr -c list sched"
    out = captured(SITE[call]).replace("150", "nan")
    seen = Pbs(default_config("pbs"), Cluster(call, out)).snapshot()
    assert seen.jobs and seen.reservations is None and not seen.abilities


@given(damaged(b"# a\n04/15/2031 12:00 04/15/31 24:00\n", b'strict_ordering: "true" ALL\n'))
def test_a_damaged_file_of_the_scheduler(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "sched_file"
    path.write_bytes(content)
    with suppress(FormatError):
        assert all(each.start <= each.end for each in read_dedicated_time(path))
    with suppress(FormatError):
        assert set(read_policy(path)) == {"strict_ordering", "preemptive_sched"}


@given(st.sampled_from(JSON + TEXT).flatmap(broken), st.integers(1, 3000))
def test_a_listing_reads_the_same_however_the_pipe_divides_it(text, piece):
    def read(piece):
        try:
            return read_jobs(text, piece=piece)
        except FormatError as error:
            return str(error)

    assert read(piece) == read(len(text) + 1)
