"""Counts the GPUs that a waiting job lacks on a node, and those that a running job would free."""

from collections.abc import Mapping

from lastlap.core.jobs import Job
from lastlap.plugin.scheduler import Node


def lacking(job: Job, node: Node) -> int:
    """How many more of the node's GPUs must come free, of a type that suits the waiting job."""
    if not job.gpus:
        return 0
    return -(-job.gpus // max(job.node_count, 1)) - _of_type(node.free_gpus, job.gpu_type)


def freed(job: Job, name: str, nodes: Mapping[str, Node], gpu_type: str) -> int:
    """How many of that type the job's end is sure to free on the named node."""
    node = nodes[name]
    in_use = _of_type(node.gpus, gpu_type) - _of_type(node.free_gpus, gpu_type)
    # Slurm gives a job that has the whole node all of its GPUs, whatever the job asked for.
    if job.exclusive and job.cores >= node.cores * len(job.nodes):
        return in_use
    # A job that named no type may hold any of those that are in use on the node.
    held = {kind for kind, count in node.gpus.items() if count > node.free_gpus.get(kind, 0)}
    if gpu_type and ({job.gpu_type} if job.gpu_type else held) != {gpu_type}:
        return 0
    elsewhere = sum(
        sum(nodes[other].gpus.values()) if other in nodes else job.gpus
        for other in job.nodes
        if other != name
    )
    return min(max(job.gpus_per_node, job.gpus - elsewhere), in_use)


def _of_type(counts: Mapping[str, int], gpu_type: str) -> int:
    return counts.get(gpu_type, 0) if gpu_type else sum(counts.values())
