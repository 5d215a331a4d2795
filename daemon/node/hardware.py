"""Describes the machine that this runs on."""

import os
from functools import cache

from lastlap.core.machine import Machine
from lastlap.daemon.node.procfs import proc


def this_machine() -> Machine:
    cpu, system = _first_cpu(), os.uname()
    # Arm names no model, only the maker's and the part's numbers.
    numbers = " ".join(cpu[key] for key in ("CPU implementer", "CPU part") if key in cpu)
    return Machine(
        arch=system.machine,
        cpu=cpu.get("model name") or cpu.get("cpu") or numbers,
        cores=os.cpu_count() or 0,
        memory_bytes=os.sysconf("SC_PHYS_PAGES") * proc.PAGE_BYTES,
        kernel=system.release,
    )


def is_zen2() -> bool:
    cpu = _first_cpu()
    family = (cpu.get("vendor_id"), cpu.get("cpu family"))
    return family == ("AuthenticAMD", "23") and int(cpu.get("model", 0)) >= 0x30


@cache
def _first_cpu() -> dict[str, str]:
    text = proc.read("/proc/cpuinfo", 16 << 10).decode(errors="replace").partition("\n\n")[0]
    pairs = (line.partition(":") for line in text.splitlines())
    return {key.strip(): " ".join(value.split()) for key, _, value in pairs}
