"""Checks an installation from this host, and says how to mend what is wrong."""

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from lastlap.admin.doctor import (
    access,
    cluster,
    files,
    gpus,
    node,
    owners,
    progress,
    scheduler,
    units,
)
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.errors import LastlapError

PARTS = ("controller", "hook", "node", "login", "admin")


def examine(
    config: Config, path: Path, parts: Collection[str], node_name: str, connect_s: float
) -> Iterator[Check]:
    """Without `parts`, checks those whose secret key this account can read."""
    if not parts:
        parts = files.parts_here(config.keys, PARTS)
        # The controller's host holds the node and login keys too, to hand them out.
        if "controller" in parts and not node.runs_jobs(config.scheduler):
            parts = [part for part in parts if part != "node"]
        if "controller" in parts and not _serves_logins(config):
            parts = [part for part in parts if part != "login"]
    groups: dict[str, Callable[[], Iterable[Check]]] = {
        "configuration": partial(files.configuration, config, path, parts),
        "keys": partial(files.keys, config, parts),
        "service": partial(units.checks, config, parts),
        "access": partial(access.checks, config, path, parts),
        "controller": partial(cluster.checks, config, parts, connect_s),
        "owners": partial(owners.checks, config, parts),
    }
    if "controller" in parts:
        groups["state"] = partial(files.state, config)
        groups["bundle"] = partial(files.bundles, config)
    if "node" in parts:
        groups["node"] = partial(node.checks, config, node_name)
        groups["gpus"] = partial(gpus.checks, config)
    if "node" in parts or not config.node.reads_inputs:
        groups["progress"] = partial(progress.checks, config.node)
    if "hook" in parts:
        groups["scheduler"] = partial(scheduler.checks, config)
    # Side by side, so that the waits for a dead controller and a dead scheduler do not add up.
    with ThreadPoolExecutor(len(groups)) as pool:
        for checks in pool.map(_run_group, groups, groups.values()):
            yield from checks


def _serves_logins(config: Config) -> bool:
    return owners.socket_of("login").exists() or bool(units.installed(config, ["login"]))


def _run_group(name: str, group: Callable[[], Iterable[Check]]) -> list[Check]:
    checks: list[Check] = []
    try:
        checks.extend(group())
    except (LastlapError, OSError) as error:
        checks.append(Check(name, "fail", str(error), "fix that, and run `lastlap doctor` again"))
    return checks
