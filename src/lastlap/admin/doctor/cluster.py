"""Checks the cluster as the controller sees it: hook, nodes, clocks, bundles and trust."""

import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack

import zmq
from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from lastlap import __version__
from lastlap.admin.doctor.connectivity import ConnectionProbe
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.durations import format_duration
from lastlap.core.keys import ROLES, load_credentials
from lastlap.core.wire.admin import (
    AskModels,
    AskNodes,
    AskStatus,
    BundleRow,
    ModelsStatus,
    NodeRow,
    Nodes,
    SourceScore,
    Status,
)
from lastlap.core.wire.client import Client

#: Offsets are measured and allowed for, but times in logs and the journal will disagree.
_MOST_SKEW_S = 5.0
_ANSWER_S = 10.0
_PROBE_S = 0.2
_SCOPES_SHOWN = 3
#: A hook that was started together with the controller tries again within this time.
FIRST_REPORT_S = 6.0


def checks(config: Config, parts: Collection[str], connect_s: float) -> Iterator[Check]:
    """Tries each of this host's keys. Only the admin key may ask the rest."""
    with ExitStack() as stack:
        clients = {
            role: stack.enter_context(Client(config.address, load_credentials(config.keys, role)))
            for role in ROLES
            if role in parts
        }
        if not clients:
            return
        deadline, probe = time.monotonic() + connect_s, ConnectionProbe(config.address)
        # A socket can be written to only once its handshake has been accepted.
        refused = [
            role
            for role, client in clients.items()
            if not client.socket.poll(
                max(int(1000 * (deadline - time.monotonic())), 0), zmq.POLLOUT
            )
        ]
        if len(refused) == len(clients):
            why, fix = probe.wait(_PROBE_S)
            says = f"cannot reach the controller at {config.address}"
            yield Check("controller", "fail", f"{says}: {why}" if why else says, fix)
            return
        for role in refused:
            fix = f"copy {role}.secret from the controller's host again; see `lastlap keys list`"
            yield Check("controller", "fail", f"it does not accept this {role} key", fix)
        if not refused:
            yield Check("controller", "ok", f"{config.address} accepts: {', '.join(clients)}")
        if "admin" in clients and "admin" not in refused:
            admin = clients["admin"]
            status = _settled_status(admin, config)
            own_skew_s = status.time - time.time()
            nodes = admin.ask(AskNodes(), Nodes, _ANSWER_S).nodes
            yield from hook(config, status)
            yield from daemons(nodes)
            yield clocks(own_skew_s, status, nodes)
            models = admin.ask(AskModels(), ModelsStatus, _ANSWER_S)
            yield from fit(models.bundles, nodes)
            yield from trust(models.sources)


def _settled_status(admin: Client, config: Config) -> Status:
    """Gives a hook that was just started or reloaded the time to say so."""
    deadline = time.monotonic() + FIRST_REPORT_S
    while True:
        status = admin.ask(AskStatus(), Status, _ANSWER_S)
        settled = status.queue_age_s is not None and not status.hook_differs(config.digest)
        if settled or time.monotonic() >= deadline:
            return status
        time.sleep(0.3)


def hook(config: Config, status: Status) -> Iterator[Check]:
    if status.version != __version__:
        says = f"the controller runs {status.version}, but this host has {__version__}"
        yield Check("release", "warn", says, "upgrade both, and restart the services")
    age_s = status.queue_age_s
    if age_s is None or age_s > config.hook_silent_s:
        since = "yet" if age_s is None else f"for {format_duration(age_s)}"
        fix = "start the hook; if it is running already, read its log"
        yield Check("hook", "fail", f"it has not reported the queue {since}", fix)
    elif status.hook and status.hook.unreadable:
        says = f"it cannot read {status.hook.unreadable} of the jobs, and leaves those alone"
        yield Check("hook", "warn", says, "compare `lastlap queue` with the scheduler's listing")
    else:
        yield Check("hook", "ok", f"it reported the queue {format_duration(age_s)} ago")
    if status.hook_differs(config.digest):
        says = "the hook's modes, caps, budgets or rules differ from this host's configuration"
        fix = "copy the file to the hook's host and reload it; its log says if it needs a restart"
        yield Check("hook settings", "warn", says, fix)
    if status.paused:
        yield Check("pause", "warn", "actions are paused", "lastlap resume")


def daemons(nodes: Sequence[NodeRow]) -> Iterator[Check]:
    up = [node for node in nodes if node.state == "up"]
    start = "start the node daemon there, with --name if the scheduler's name is not the host's"
    look = "run `lastlap doctor` there, and read the daemon's log"
    for group, problem, fix in (
        ([node for node in nodes if node.state != "up"], "no daemon reports from", start),
        ([n for n in up if "jobs" in n.absent], "jobs cannot be listed on", look),
        ([n for n in up if n.jobs and not n.watched], "no job has been seen yet on", look),
        ([node for node in up if "files" in node.absent], "jobs' files are not seen on", look),
        ([node for node in up if "perf" in node.absent], "perf is refused on", look),
        ([node for node in up if "gpus" in node.absent], "GPUs cannot all be read on", look),
    ):
        if group:
            yield Check("nodes", "warn", f"{problem} {_names(group)}", fix)
    if up:
        yield Check("nodes", "ok", f"reporting: {_names(up)}")
    elif not nodes:
        yield Check("nodes", "warn", "no node daemon has reported", "start one on each node")


def clocks(own_skew_s: float, status: Status, nodes: Sequence[NodeRow]) -> Check:
    skews_s = {"this host": own_skew_s, "the hook": status.hook_skew_s}
    off = [name for name, skew_s in skews_s.items() if abs(skew_s or 0) > _MOST_SKEW_S]
    if skewed := [node for node in nodes if abs(node.skew_s or 0) > _MOST_SKEW_S]:
        off.append(_names(skewed))
    if off:
        says = f"these differ from the controller's by over {_MOST_SKEW_S:g}s: {', '.join(off)}"
        return Check("clocks", "warn", says, "run NTP or chrony on every host")
    return Check("clocks", "ok", f"all within {_MOST_SKEW_S:g}s of the controller's")


def fit(bundles: Sequence[BundleRow], nodes: Sequence[NodeRow]) -> Iterator[Check]:
    for bundle in bundles:
        if bundle.problem:
            yield Check("bundle", "warn", bundle.problem, f"write {bundle.path} again")
    known = [node for node in nodes if node.machine]
    lacking = [n for n in known if all(n.absent.keys() & set(b.events) for b in bundles)]
    foreign = [n for n in known if not any(n.machine in b.machines for b in bundles)]
    train = "train a bundle on this site's profiles (`lastlap train`)"
    if lacking:
        says = f"every bundle reads events that are not counted on {_names(lacking)}"
        yield Check("bundle fit", "warn", says, f"see `lastlap nodes --json`, or {train}")
    if foreign:
        says = (
            f"no bundle was trained on the processor of {_names(foreign)}; "
            "the pace and history sources learn at this site, and are not affected"
        )
        yield Check("bundle fit", "warn", says, f"once jobs have finished, {train}")
    if known and not lacking and not foreign:
        yield Check("bundle fit", "ok", "each node's processor and events have a bundle")


def trust(sources: Sequence[SourceScore]) -> Iterator[Check]:
    for score in sources:
        if scopes := score.distrusted:
            says = f"{score.source} is ignored for {', '.join(scopes[:_SCOPES_SHOWN])}"
            if len(scopes) > _SCOPES_SHOWN:
                says += f" and {len(scopes) - _SCOPES_SHOWN} more, which `lastlap models` lists"
            fix = "wait until the source is right again, or run `lastlap reset-trust USER`"
            yield Check("trust", "warn", says, fix)


def _names(nodes: Iterable[NodeRow]) -> str:
    names = sorted(node.name for node in nodes)
    try:
        return str(NodeSet.fromlist(names, resolver=RESOLVER_NOGROUP))[:200]
    except NodeSetException:
        return ",".join(names)[:200]
