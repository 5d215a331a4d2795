"""Tells a job that goes through its input more than once, as training does each epoch."""

import numpy as np

from lastlap.core.channels import INPUT_OFFSET, READ_BYTES
from lastlap.forecast.trace import Trace

#: More than this share of the bytes before the furthest position is not the rest of a buffer.
_READ_SINCE = 0.1


def reads_again(trace: Trace) -> bool:
    """Whether it has gone on reading since its furthest position in its input stopped moving."""
    offsets, read = trace.column(INPUT_OFFSET), trace.column(READ_BYTES)
    if not offsets[-1] > 0:
        return False
    reached_at = int(np.argmax(offsets >= offsets[-1]))
    # Some programs read several bytes, from pipes or files of their own, for each byte of input.
    return bool(read[-1] - read[reached_at] > _READ_SINCE * max(offsets[-1], read[reached_at]))
