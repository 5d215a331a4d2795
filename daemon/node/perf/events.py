"""The perf events on offer, and which of them this machine can count.

The set `awty` holds Tables 2 and 5 of the AWTY paper. The numbers are those of
perf_event_open(2) and, for AMD's events, of the Linux kernel's tables for Zen 2.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from lastlap.core import channels
from lastlap.core.errors import FormatError
from lastlap.daemon.node.hardware import is_zen2
from lastlap.daemon.node.perf import event_open
from lastlap.daemon.node.perf.event_open import Code, Event, Target
from lastlap.daemon.node.procfs import proc

PMUS = Path("/sys/bus/event_source/devices")
_GENERIC_TYPE, _CACHE_TYPE, _RAW_TYPE = 0, 3, 4

#: Always counted.
_CORE = {
    channels.TASK_CLOCK: 1,
    channels.CPU_CLOCK: 0,
    channels.PAGE_FAULTS: 2,
    channels.MINOR_FAULTS: 5,
    channels.MAJOR_FAULTS: 6,
}
_SOFTWARE = _CORE | {"alignment-faults": 7, "emulation-faults": 8, "bpf-output": 10}
_GENERIC = (
    *("cycles", channels.INSTRUCTIONS, "cache-references", "cache-misses"),
    *("branches", "branch-misses", "bus-cycles"),
    *("stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles"),
)
_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node")
_ACCESSES = {
    "loads": 0,
    "stores": 1 << 8,
    "prefetches": 2 << 8,
    "load-misses": 1 << 16,
    "store-misses": 1 << 8 | 1 << 16,
}
_CACHE = {
    f"{cache}-{access}": number | bits
    for number, cache in enumerate(_CACHES)
    for access, bits in _ACCESSES.items()
}
_PAPER_CACHE = (
    *(f"{c}-{a}" for c in _CACHES for a in ("loads", "load-misses")),
    *(f"{c}-{a}" for c in ("LLC", "dTLB", "node") for a in ("stores", "store-misses")),
    *("L1-dcache-stores", "L1-dcache-prefetches"),
)
#: Intel's, which the kernel describes in sysfs.
_DESCRIBED = (
    *("cycles-ct", "cycles-t", "el-abort", "el-capacity-read", "el-capacity-write"),
    *("el-commit", "el-conflict", "el-start", "mem-loads", "mem-stores", "slots"),
)
#: The unit mask, then the event.
_ZEN2 = {
    "bp_l1_tlb_miss_l2_tlb_miss": 0xFF85,
    "ic_fetch_stall.ic_stall_any": 0x0487,
    "ic_fetch_stall.ic_stall_back_pressure": 0x0187,
    "ic_fetch_stall.ic_stall_dq_empty": 0x0287,
    "l2_cache_req_stat.ls_rd_blk_c": 0x0864,
    "l2_cache_req_stat.ls_rd_blk_cs": 0x8064,
    "l2_latency.l2_cycles_waiting_on_fills": 0x0162,
    "l2_request_g1.cacheable_ic_read": 0x1060,
    "l2_request_g1.ls_rd_blk_c_s": 0x2060,
    "l2_request_g1.rd_blk_l": 0x8060,
    "l2_request_g1.rd_blk_x": 0x4060,
    "l2_request_g2.bus_locks_originator": 0x0261,
    "ex_ret_instr": 0x00C0,
    "ex_ret_mmx_fp_instr.mmx_instr": 0x02CB,
    "ex_ret_mmx_fp_instr.sse_instr": 0x04CB,
    "fp_ret_sse_avx_ops.all": 0xFF03,
    "ls_l1_d_tlb_miss.tlb_reload_1g_l2_hit": 0x0845,
    "all_tlbs_flushed": 0xDF78,
    "l1_dtlb_misses": 0xFF45,
    "l2_cache_accesses_from_dc_misses": 0xC860,
    "l2_cache_accesses_from_ic_misses": 0x1060,
    "l2_cache_hits_from_dc_misses": 0x7064,
    "l2_cache_hits_from_ic_misses": 0x0664,
    "l2_cache_hits_from_l2_hwpf": 0xFF70,
    "l2_cache_misses_from_dc_misses": 0x0864,
    "l2_cache_misses_from_ic_miss": 0x0164,
    "l2_dtlb_misses": 0xF045,
    "l2_itlb_misses": 0x0785,
    "sse_avx_stalls": 0x0E0E,
}
SETS = {
    "basic": _GENERIC[:6],
    "awty": (*_SOFTWARE, *_GENERIC, *_PAPER_CACHE, *_DESCRIBED, *_ZEN2),
}
#: The paper's names for two events that go by the names that `perf stat` prints.
_ALIASES = {"cpu-cycles": ("cycles",), "branch-instructions": ("branches",)}
_FROM_PROC = (channels.CONTEXT_SWITCHES, channels.CPU_MIGRATIONS)


@dataclass(frozen=True)
class AvailableEvents:
    """The events that can be counted here, and why the others cannot."""

    events: tuple[Event, ...]
    absent: dict[str, str]


def probe(wanted: Iterable[str]) -> AvailableEvents:
    """Tries each event, or set of events, on this process."""
    events, absent = [], {}
    for name in expanded(wanted):
        codes, reason = [], "this machine does not count it"
        for code in codes_of(name):
            try:
                os.close(event_open.open_event(code, Target(0)))
                codes.append(code)
            except OSError as error:
                reason = event_open.refusal(error)
        if codes:
            events.append(Event(name, tuple(codes)))
        elif name in _CORE:
            absent["perf"] = f"{reason}; clocks and faults come from /proc"
        else:
            absent[name] = reason
    return AvailableEvents(tuple(events), absent)


def expanded(wanted: Iterable[str]) -> list[str]:
    names = [*_CORE, *(name for word in wanted for name in (SETS | _ALIASES).get(word, (word,)))]
    known = [*SETS, *SETS["awty"], *_CACHE, *_FROM_PROC]
    for name in names:
        if name not in known:
            from difflib import get_close_matches

            near = get_close_matches(name, known, 1)
            raise FormatError(
                f"unknown event {name!r}" + (f"; did you mean {near[0]!r}?" if near else "")
            )
    return [name for name in dict.fromkeys(names) if name not in _FROM_PROC]


def codes_of(name: str, pmus: Path = PMUS) -> list[Code]:
    """An event's code for each kind of core."""
    if name in _SOFTWARE:
        return [Code(event_open.SOFTWARE_TYPE, _SOFTWARE[name])]
    if name in _ZEN2:
        # Another processor would accept the number, and count something else.
        return [Code(_RAW_TYPE, _ZEN2[name])] if is_zen2() else []
    cores = sorted(path.parent for path in pmus.glob("*/cpus"))
    if name in _DESCRIBED:
        return [code for pmu in cores or [pmus / "cpu"] if (code := _described(pmu, name))]
    kind = _CACHE_TYPE if name in _CACHE else _GENERIC_TYPE
    config = _CACHE[name] if name in _CACHE else _GENERIC.index(name)
    if len(cores) < 2:
        return [Code(kind, config)]
    return [Code(kind, int(proc.read(f"{pmu}/type")) << 32 | config) for pmu in cores]


def _described(pmu: Path, name: str) -> Code | None:
    """Places terms such as `event=0xcd,umask=0x1` in the bits that the PMU's formats name."""
    words = {"config": 0, "config1": 0, "config2": 0}
    try:
        for term in (pmu / "events" / name).read_text().strip().split(","):
            field, _, text = term.partition("=")
            value = int(text or "1", 0)
            word, _, spans = (pmu / "format" / field).read_text().strip().partition(":")
            for span in spans.split(","):
                low, _, high = span.partition("-")
                width = int(high or low) - int(low) + 1
                words[word] |= (value & (1 << width) - 1) << int(low)
                value >>= width
        return Code(int((pmu / "type").read_text()), *words.values())
    except (OSError, ValueError, KeyError):
        return None
