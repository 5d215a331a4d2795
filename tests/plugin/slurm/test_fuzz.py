"""Damaged answers from Slurm, through the adapter and a whole cycle of the hook."""

import contextlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lastlap.core.errors import LastlapError
from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.markers import read_marker, with_marker
from tests.damage import damaged_text
from tests.plugin.slurm.rows import CONFIG, PARTITION, Canned, row
from tests.plugin.stage import ScriptedController, configured, needs

pytestmark = pytest.mark.fuzz

SETTINGS = """
slurm.client = "commands"
extend.mode = "act"
end = { mode = "act", cancel = true }
preempt = { mode = "act", requeue = true }
backfill.mode = "act"
"""
MARKER = "[lastlap/1 requested_s=540 limit_s=600 until=1700000900 was=1 value=9 hold=lift: So.]"
ROWS = [
    row(ArrayJobID="5200", ArrayTaskID="2", TimeUsed="9:30", admin_comment=MARKER),
    row(HetJobID="5217", HetJobOffset="0", NodeList="c[1-2]n[07,09],n1", NumCPUs="1.50K"),
    row(State="PENDING", Reason="Resources", SchedNodes="n[1-4]", TimeUsed="0:00", MinTime="3:00"),
    row(State="PENDING", ArrayJobID="5217", ArrayTaskID="3-5,9%2", TimeLimit="2-03:04:05"),
    row(State="TIMEOUT", **{"tres-alloc": "cpu=8,mem=1.50G,gres/gpu=2"}),
]
SOUND = row(JobID="77", TimeUsed="9:20")
TEXTS = {
    "config": CONFIG,
    "partition": PARTITION,
    "reservation": "ReservationName=r StartTime=1700009000 EndTime=1700009600 Nodes=n[1-2]\n",
    "sinfo": "n1|mixed|1/3/0/4|1000|100|\nn2|idle+drain|0/0/4/4|1000|0|\n",
}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return configured(tmp_path_factory.mktemp("etc"), SETTINGS)


def cycle(config, canned):
    controller = ScriptedController(lambda: 1700000560)
    controller.script |= {"77": needs(80), "5217": needs(9999), "5200_2": needs(9999)}
    Hook(config, canned.adapter(config), controller, controller.clock).cycle()
    return controller


@st.composite
def damaged_rows(draw):
    fields = list(draw(st.sampled_from(ROWS)))
    for i in draw(st.sets(st.integers(0, len(fields) - 1), min_size=1, max_size=3)):
        fields[i] = draw(damaged_text(fields[i]))
    return fields


@given(damaged_rows() | damaged_text(*map("\t".join, ROWS)).map(lambda text: text.split("\t")))
@example(row(UserID="9" * 30))
@example(row(NumCPUs="infK"))
@example(row(Account="a\x1fb"))
@example(row(NodeList="n\udcff"))
@example(row(ArrayJobID="--user=ann", ArrayTaskID="1"))
def test_one_damaged_job_does_not_keep_another_from_its_extension(config, damaged):
    canned = Canned([SOUND, damaged])
    controller = cycle(config, canned)
    assert [decision.applied for decision in controller.decisions("77")] == [True]
    assert all(change[:2] == ("scontrol", "update") for change in canned.changes)


@given(st.one_of(*(st.tuples(st.just(key), damaged_text(text)) for key, text in TEXTS.items())))
def test_a_damaged_answer_about_the_site_is_read_or_refused(config, damage):
    canned = Canned([SOUND, *ROWS[2:3]])
    canned.texts |= TEXTS | dict([damage])
    with contextlib.suppress(LastlapError):
        cycle(config, canned)


@given(damaged_text(MARKER, f'{{"lastlap": "{MARKER}"}}'))
def test_a_damaged_marker_is_refused_or_can_be_written_again(comment):
    try:
        marker = read_marker(comment)
    except ValueError:
        return
    assert read_marker(with_marker("", marker)) is not None or marker is None
