"""What a node daemon tells the controller, and what it is told in return."""

import math
import struct
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from lastlap.core.beliefs import Belief, UnreadBy
from lastlap.core.checkpoints import Checkpoints
from lastlap.core.learned_pairs import LearnedPairs, Natural
from lastlap.core.machine import Machine
from lastlap.core.series import Row
from lastlap.core.wire.codec import Message

MAX_CHANNELS = 128
MAX_READINGS = 32
MAX_WINDOWS = 256
MAX_GPUS = 256
MAX_AMOUNT = 1e30
VALUE_BYTES = 8

Name = Annotated[str, Meta(max_length=128)]
Sentence = Annotated[str, Meta(max_length=512)]
# The bounds also refuse NaN and infinity.
Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_CHANNELS)]
Amounts = Annotated[dict[Name, Amount], Meta(max_length=MAX_CHANNELS)]
Reasons = Annotated[dict[Name, Sentence], Meta(max_length=MAX_CHANNELS)]


class Window(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Consecutive readings of one job on one node: normally six, which make five samples."""

    #: The job's raw id, or the opaque name of its cgroup folder where the node cannot tell.
    key: Name
    uid: int
    #: When the job's first process on this node began, by `steady_time`. Ages count from it.
    began: Amount
    #: The job's age when this daemon found it. A change tells of a restart; 0 if not known.
    found_s: Amount = 0.0
    #: The base name of the payload program or script; empty until one is seen.
    app: Name = ""
    #: The name is a script's, and so means something only together with the user.
    scripted: bool = False
    channels: Names
    #: As `pack_readings` gives them.
    readings: Annotated[bytes, Meta(max_length=VALUE_BYTES * MAX_READINGS * (1 + MAX_CHANNELS))]
    #: Counters whose totals miss the job's start, because counting began late.
    partial: Names = ()
    coverage: Amounts = {}
    mica: Amounts = {}
    #: The job has left this node, and the last reading holds its final totals.
    final: bool = False
    #: The job's progress at the last reading, and whether buffered output seems to hide it.
    belief: Belief | None = None
    buffered: bool = False
    unread_by: UnreadBy = ""
    #: A script of the job has set a handler for a signal that may warn of its limit.
    traps_warning: bool = False
    checkpoints: Checkpoints | None = None
    #: Asks for `KnownPairs`. A node that does not ask may be too old to read them.
    wants_pairs: bool = False
    #: In a final window: what the run shows, should the scheduler say that it completed.
    pairs: LearnedPairs | None = None
    #: With those two: which key the node hashes slots with.
    pairs_key_id: Natural = 0

    @property
    def ages_s(self) -> tuple[float, ...]:
        """Raises `struct.error` unless the readings fit the channels."""
        return _ages(len(self.channels), len(self.readings)).unpack(self.readings)


def pack_readings(readings: Iterable[tuple[float, Row]]) -> bytes:
    """Each age and then its row, as little-endian doubles; NaN for what was not measured.

    The controller keeps them in this form, and so need not touch each number.
    """
    values = [math.nan if v is None else v for age_s, row in readings for v in (age_s, *row)]
    return struct.pack(f"<{len(values)}d", *values)


@lru_cache(maxsize=64)
def _ages(channels: int, size: int) -> struct.Struct:
    count = size // (VALUE_BYTES * (1 + channels))
    return struct.Struct("<" + f"d{VALUE_BYTES * channels}x" * count)


class Report(Message, frozen=True, kw_only=True):
    """New windows, a heartbeat, or both."""

    node: Name
    #: By `steady_time`. With `began` it gives each window's age, whatever the clocks' offset.
    sent_at: Amount
    #: How far the node's system clock has been set forward since the daemon started.
    stepped_s: Annotated[int, Meta(ge=-(10**12), le=10**12)] = 0
    windows: Annotated[tuple[Window, ...], Meta(max_length=MAX_WINDOWS)] = ()
    #: These three make a heartbeat.
    machine: Machine | None = None
    #: What the node cannot measure, and why, by the name of the channel or feature.
    absent: Reasons = {}
    #: The model of each GPU or MIG instance that the node can read.
    gpus: Annotated[tuple[Name, ...], Meta(max_length=MAX_GPUS)] = ()


class Cadence(Message, frozen=True, kw_only=True):
    """Sent unasked when a decision is near: sample these jobs continuously for a while."""

    keys: tuple[Name, ...]
    for_s: Amount


class KnownPairs(Message, frozen=True, kw_only=True):
    """What has been learned of the program that this job's owner runs, for a node that asked."""

    key: Name
    app: Name
    pairs: LearnedPairs
