"""The files that the first release wrote, and a comparison that lets later releases add fields."""

import json
from pathlib import Path

import msgpack
import msgspec

RELEASED = Path(__file__).parent / "5d015ba"


def recorded(name):
    return json.loads((RELEASED / name).read_text())


def frames(name):
    packed = (RELEASED / name).read_bytes()
    unpacker, start = msgpack.Unpacker(), 0
    unpacker.feed(packed)
    for _ in unpacker:
        yield packed[start : (start := unpacker.tell())]


def plain(value):
    def other(each):
        return float(each) if isinstance(each, float) else str(each)

    return json.loads(msgspec.json.encode(value, enc_hook=other))


def cut_to(then, now):
    """`now` without the fields that `then` lacks."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: cut_to(then[key], now[key]) for key in then if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(cut_to, then, now))
    return now
