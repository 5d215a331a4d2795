import os

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError
from lastlap.core.jobs import Job
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.core.wire import admin, codec, history, hook, node, owner  # noqa: F401
from lastlap.core.wire.stream import Receiver, send
from tests.damage import damaged
from tests.released.files import frames

_OWN_JOB = owner.OwnJob(id="7", state="running", as_of=0.0)
#: One of each kind of message that the first release did not have.
NEWER = (
    hook.AskStarted(3),
    hook.CloseComments((3,)),
    hook.AskUsage(payer="user", names=("ann",), window_s=60.0, billing=True),
    hook.Started((Job(id="7", raw_id="7", state="running", limit_s=60.0),), 9),
    hook.Defer(holder="head:1:a", limits_s={"7": 60.0}),
    admin.ResetTrust(user="ann", app="xz", by="root@head"),
    admin.TrustRestored(("pace for user ann running xz",)),
    owner.Vouched(uid=1000, user="ann", node=None, request=owner.AskOwnJobs()),
    owner.AskOwnJobs(id="7"),
    owner.OwnJobs(jobs=(_OWN_JOB,), now=1.0),
    owner.AskOwnExplanation("7"),
    owner.OwnExplanation(
        job=_OWN_JOB,
        **dict.fromkeys(("progress", "lacked_s", "next_reason")),
        **dict.fromkeys(("sources", "decisions", "budgets"), ()),
        budget_window_s=60.0,
    ),
    owner.AskTime(id="7", extra_s=60.0),
    owner.AskTimeOutcome("7", 3),
    owner.TimeAnswer(outcome="open"),
    owner.AskAdvice(),
    owner.OwnAdvice(scheduler="pbs"),
    owner.ChooseNotices(False),
    owner.NoticeChoice(False),
    owner.AskEpilog("7"),
    owner.Epilog(("One.", "Two.")),
    node.KnownPairs(key="7", app="xz", pairs=LearnedPairs()),
)


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb"):
        yield reading, writing


def test_every_kind_of_wire_message_is_decoded_however_the_stream_splits_it(pipe):
    receiver, seen = Receiver(pipe[0], 8192), set()
    kinds = {kind.__struct_config__.tag: kind for kind in codec.Message.__subclasses__()}
    for frame in (*frames("messages.msgpack"), *map(codec.encode, NEWER)):
        kind = kinds[msgspec.msgpack.decode(frame)[2]["type"]]
        message = codec.MessageReader(kind).read(codec.open_envelope(frame)[1])
        frame = codec.encode(message)
        for start in range(0, len(frame), 7):
            with pytest.raises(TimeoutError):
                receiver.receive(0)
            os.write(pipe[1], frame[start : start + 7])
        assert msgspec.convert(receiver.receive(0)[2], kind) == message
        seen.add(kind)
    assert seen == set(kinds.values())


def test_text_that_is_not_utf8_comes_back_unchanged(pipe):
    name = os.fsdecode(b"caf\xe9")
    send(pipe[1], [name, None])
    assert Receiver(pipe[0], 100).receive() == [name, None]


@pytest.mark.parametrize("value", ["x" * 200, list(range(200)), [[0] * 50] * 50])
def test_a_value_over_the_limit_is_refused_and_those_before_it_are_read(pipe, value):
    for each in ("a" * 90, "b" * 90, value):
        send(pipe[1], each)
    receiver = Receiver(pipe[0], 100)
    assert [receiver.receive(), receiver.receive()] == ["a" * 90, "b" * 90]
    with pytest.raises(FormatError, match=r"too long|over the limit of 100 bytes"):
        receiver.receive()


@pytest.mark.fuzz
@given(damaged(next(frames("node.msgpack"))) | st.binary())
def test_a_damaged_stream_gives_values_or_one_error(content):
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as file:
            file.write(content[:60_000])
        try:
            assert len(list(Receiver(reading, 4096))) <= len(content)
        except FormatError as error:
            assert "\n" not in str(error)
