"""Reads GPUs from PBS's `ngpus` resource: those of a job, and those of a vnode."""

import re
from collections import Counter
from collections.abc import Callable

from lastlap.plugin.pbs.fields import count, label
from lastlap.plugin.pbs.formats import Record

#: PBS has no resource for a GPU's type. These are the names that sites give theirs.
TYPE_RESOURCES = "gpu_type|gpu_model|gputype"
_TYPE = re.compile(rf":(?:{TYPE_RESOURCES})=([^:+]+)")
_CHUNK_GPUS = re.compile(r"([^:]++).*?:ngpus=([0-9]{1,9})\b")


def type_of_job(select: str) -> str:
    """Empty unless every chunk that has GPUs names the same."""
    chunks = [chunk for chunk in select.split("+") if ":ngpus=" in chunk]
    kinds = {match[1] if (match := _TYPE.search(chunk)) else "" for chunk in chunks}
    return label(min(kinds)) if len(kinds) == 1 else ""


def least_on_a_host(exec_vnode: str, hosts: Callable[[str], tuple[str, ...]]) -> int:
    held = Counter(dict.fromkeys(hosts(exec_vnode), 0))
    for chunk in exec_vnode.split("+"):
        if match := _CHUNK_GPUS.match(chunk.lstrip("( ")):
            held.update(dict.fromkeys(hosts(match[1]), int(match[2])))
    return min(held.values(), default=0)


def of_vnode(vnode: Record) -> tuple[dict[str, int], dict[str, int]]:
    """All its GPUs and the free ones, by type. Borrowed ones, shown as `@other`, are left out."""
    available = vnode.get("resources_available.ngpus", "0")
    gpus = 0 if available.startswith("@") else count(available)
    if gpus <= 0:
        return {}, {}
    kinds = (vnode.get(f"resources_available.{name}") for name in TYPE_RESOURCES.split("|"))
    kind = label(next(filter(None, kinds), ""))
    assigned = max(count(vnode.get("resources_assigned.ngpus")), 0)
    return {kind: gpus}, {kind: gpus - assigned} if gpus > assigned else {}
