"""Holds tables of readings as bytes: plain as on the wire, or compressed without loss."""

import threading

import numpy as np
import zstandard

from lastlap.core.wire.node import VALUE_BYTES
from lastlap.forecast.trace import Floats

STORED = np.dtype("<f8")


class _Zstandard(threading.local):
    """Costly to set up. Controllers in one process may each have a thread, and cannot share one."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=-1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_zstandard = _Zstandard()


def unpacked(data: bytes, channels: tuple[str, ...]) -> Floats:
    """Rows of the age and then each channel."""
    return np.frombuffer(data, STORED).reshape(-1, 1 + len(channels)).astype(np.float64)


def packed(table: Floats) -> bytes:
    return table.astype(STORED, copy=False).tobytes()


def compress(table: Floats) -> bytes:
    # Sorted by the byte's place and then by channel, most bytes repeat the one before.
    planes = np.ascontiguousarray(table, STORED)[:, :, None].view(np.uint8).T.tobytes()
    # The library's bytes hold on to room for the worst case, hence the copy.
    return bytes(memoryview(_zstandard.compress(planes))) if planes else b""


def decompress(data: bytes, channels: tuple[str, ...]) -> Floats:
    """Raises `ValueError` if the data is damaged."""
    if not data:
        return np.empty((0, 1 + len(channels)))
    try:
        planes = np.frombuffer(_zstandard.decompress(data), np.uint8)
    except (zstandard.ZstdError, MemoryError) as error:
        raise ValueError(str(error)) from None
    planes = planes.reshape(VALUE_BYTES, 1 + len(channels), -1)
    return np.ascontiguousarray(planes.T).view(STORED)[:, :, 0].astype(np.float64, copy=False)
