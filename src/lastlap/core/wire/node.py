"""What a node daemon tells the controller, and what it is told in return."""

from typing import Annotated

from msgspec import Meta, Struct

from lastlap.core.machine import Machine
from lastlap.core.wire.codec import Message

MAX_CHANNELS = 128
MAX_READINGS = 32
MAX_WINDOWS = 256

Name = Annotated[str, Meta(max_length=128)]
Sentence = Annotated[str, Meta(max_length=512)]
# The bounds also refuse NaN and infinity.
Amount = Annotated[float, Meta(ge=0, le=1e30)]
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
    #: The base name of the payload program or script; empty until one is seen.
    app: Name = ""
    #: The name is a script's, and so means something only together with the user.
    scripted: bool = False
    channels: Names
    ages_s: Annotated[tuple[Amount, ...], Meta(min_length=1, max_length=MAX_READINGS)]
    rows: Annotated[
        tuple[Annotated[tuple[Amount | None, ...], Meta(max_length=MAX_CHANNELS)], ...],
        Meta(min_length=1, max_length=MAX_READINGS),
    ]
    #: Counters whose totals miss the job's start, because counting began late.
    partial: Names = ()
    coverage: Amounts = {}
    mica: Amounts = {}
    #: The job has left this node, and the last reading holds its final totals.
    final: bool = False


class Report(Message, frozen=True, kw_only=True):
    """New windows. One with no windows is a heartbeat."""

    node: Name
    #: By `steady_time`. With `began` it gives each window's age, whatever the clocks' offset.
    sent_at: Amount
    #: How far the node's system clock has been set forward since the daemon started.
    stepped_s: Annotated[int, Meta(ge=-(10**12), le=10**12)] = 0
    windows: Annotated[tuple[Window, ...], Meta(max_length=MAX_WINDOWS)] = ()
    #: These two come with heartbeats only.
    machine: Machine | None = None
    #: What the node cannot measure, and why, by the name of the channel or feature.
    absent: Reasons = {}


class Cadence(Message, frozen=True, kw_only=True):
    """Sent unasked when a decision is near: sample these jobs continuously for a while."""

    keys: tuple[Name, ...]
    for_s: Amount
