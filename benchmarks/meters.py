"""What a process has used."""

import time
from pathlib import Path


def cpu_s(pid):
    """All of a process's threads, those that have exited too."""
    return time.clock_gettime(~pid << 3 | 2)


def waited_s(pid):
    """How long its main thread has stood in line for a core."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9


def written_mb(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0]) / 1e6


def memory_mb(pid, field="VmHWM"):
    """Its peak, or another line of its status."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6
