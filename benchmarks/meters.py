"""What a process has used."""

import time
from pathlib import Path


def cpu_s(pid):
    """All of a process's threads, those that have exited too."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_mb(pid, field="VmHWM"):
    """Its peak, or another line of its status."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6
