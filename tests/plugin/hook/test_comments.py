import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from lastlap.core.errors import UnreachableError
from lastlap.core.wire.codec import Done
from lastlap.core.wire.hook import CloseComments, JobComment, LeaseState
from lastlap.plugin.markers import read_marker, with_marker, with_notice
from lastlap.plugin.scheduler import RejectedError
from tests.plugin.contract import RAISED
from tests.plugin.stage import needs


@given(st.sampled_from(["", "ticket 81, a=b", "{}", '{"cost": 3}']), st.text(), st.booleans())
def test_a_notice_harms_neither_the_marker_nor_what_others_wrote(theirs, text, notice_first):
    comment = with_marker(with_notice(theirs, text) if notice_first else theirs, RAISED)
    comment = with_notice(with_marker(with_notice(comment, text), RAISED), "Last.")
    assert read_marker(comment) == RAISED and comment.count("[lastlap: ") == 1
    assert with_marker(comment, None) == with_notice(theirs, "Last.")
    if theirs.startswith("{"):
        assert json.loads(comment).keys() == {*json.loads(theirs), "lastlap", "lastlap_notice"}


def offered_comments(stage, error=None):
    """Runs a cycle in which every job, and one that has gone, is due a comment."""
    seen = {"written": [], "closed": []}
    attempts = [*(job.attempt for job in stage.queue.jobs.values()), "9@0"]
    serve = stage.controller._serve

    def offer(request):
        if isinstance(request, CloseComments):
            seen["closed"] += request.serials
            return Done()
        if isinstance(answer := serve(request), LeaseState):
            comments = (JobComment(n, name, "Hello.") for n, name in enumerate(attempts, 1))
            return replace(answer, comments=tuple(comments))
        return answer

    def leave_notice(job, text):
        if error:
            raise error
        seen["written"].append(job.id)

    stage.controller._serve, stage.queue.leave_notice = offer, leave_notice
    stage.run()
    return seen


@pytest.mark.parametrize(
    ("error", "written", "closed"),
    [(None, ["1"], [1, 3]), (RejectedError("denied"), [], [1, 3]), (UnreachableError("?"), [], [])],
)
def test_a_comment_is_closed_unless_it_may_yet_be_written(stage, error, written, closed):
    stage = stage("notices.comment = true")
    stage.add("1", elapsed_s=60.0)
    stage.add("2", 3700)
    assert offered_comments(stage, error) == {"written": written, "closed": closed}
    assert stage.decisions("2", "extend")[0].applied


@pytest.mark.parametrize(
    ("mode", "text", "written"),
    [
        ("observe", "notices.comment = true", []),
        ("act", "", []),
        ("act", "notices.comment = true\n[[rules]]\nnever = true", []),
        ("observe", "notices.comment = true\nnotices.in_observe = true", ["1"]),
        ("observe", 'notices.comment = true\n[[rules]]\napp = "lmp"\nextend = "act"', ["1"]),
    ],
)
def test_the_hook_keeps_to_its_own_settings_whatever_it_is_offered(stage, mode, text, written):
    stage = stage(text, mode)
    stage.add("1", needs(60, app="lmp"), elapsed_s=60.0)
    assert offered_comments(stage) == {"written": written, "closed": [1, 2]}
