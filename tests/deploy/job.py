"""A job that works through its input at a steady 640 KiB a second, and then ends."""

import sys
import time

with open(sys.argv[1], "rb", buffering=0) as source, open(sys.argv[1] + ".out", "wb") as target:
    began, chunks = time.monotonic(), 0
    while chunk := source.read(1 << 16):
        target.write(chunk[::2])
        chunks += 1
        busy_until = time.process_time() + 0.003
        while time.process_time() < busy_until:
            pass
        time.sleep(max(began + chunks / 10 - time.monotonic(), 0))
