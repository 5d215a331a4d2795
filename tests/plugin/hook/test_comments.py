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


@given(st.sampled_from(["", "ticket 81, a=b", "{}", '{"cost": 3}']), st.text(), st.booleans())
def test_a_notice_harms_neither_the_marker_nor_what_others_wrote(theirs, text, notice_first):
    comment = with_marker(with_notice(theirs, text) if notice_first else theirs, RAISED)
    comment = with_notice(with_marker(with_notice(comment, text), RAISED), "Last.")
    assert read_marker(comment) == RAISED and comment.count("[lastlap: ") == 1
    assert with_marker(comment, None) == with_notice(theirs, "Last.")
    if theirs.startswith("{"):
        assert json.loads(comment).keys() == {*json.loads(theirs), "lastlap", "lastlap_notice"}


@pytest.mark.parametrize(
    ("error", "written", "closed"),
    [(None, ["1"], [1, 3]), (RejectedError("denied"), [], [1, 3]), (UnreachableError("?"), [], [])],
)
def test_a_comment_is_closed_unless_it_may_yet_be_written(stage, error, written, closed):
    stage, seen = stage(), {"written": [], "closed": []}
    stage.add("1", elapsed_s=60.0)
    stage.add("2", 3700)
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
    assert stage.decisions("2", "extend")[0].applied
    assert seen == {"written": written, "closed": closed}
