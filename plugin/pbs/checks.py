"""Says what this PBS lets us do, and what would have to change where it does not."""

import os
import socket
from collections.abc import Collection
from fnmatch import fnmatchcase

from lastlap.core.users import user_name
from lastlap.plugin.pbs.fields import is_true
from lastlap.plugin.pbs.formats import Record
from lastlap.plugin.pbs.markers import FOLDER
from lastlap.plugin.pbs.site import PbsSite
from lastlap.plugin.scheduler import Ability

_ROLES = ("managers", "operators")
_UNPLANNED = (
    "PBS plans no starts; put `strict_ordering: true ALL` in sched_config and HUP pbs_sched"
)


def lacks(site: PbsSite) -> dict[Ability, str]:
    """Why each ability is missing; empty where it is there."""
    folder = site.server.get(FOLDER)
    absent = "" if folder else "lastlap's PBS hooks are not installed; run deploy/pbs/install.sh"
    estimate = absent or ("" if site.allows("strict_ordering") else _UNPLANNED)
    steer = absent or ("" if site.express() else "no queue preempts another")
    if not is_true(site.schedulers.get("default", {}).get("preempt_targets_enable", "True")):
        steer = (
            steer or 'PBS ignores preempt_targets; run qmgr -c "unset sched preempt_targets_enable"'
        )
    writable = folder and os.access(folder, os.W_OK | os.X_OK)
    shield = steer or ("" if writable else f"this account cannot write to {folder} on this host")
    return {"estimate": estimate, "revise": estimate, "shield": shield, "steer": steer}


def problems(site: PbsSite) -> dict[str, str]:
    """What is wrong with the site's settings, by subject; empty where nothing is."""
    user, host = _account()
    rights = f"{user} is not a PBS manager; {_make_manager(user, host)}"
    history = (
        'nothing is learned from jobs that end; run qmgr -c "set server job_history_enable = true"'
    )
    unread = "; ".join(site.gaps)
    if "dedicated time" in unread:
        unread += "; run the hook on the scheduler's host, and let its account read sched_priv"
    ordering = "" if site.allows("strict_ordering") else _UNPLANNED
    return {
        "manager": "" if is_listed(site.server, "managers", user, host) else rights,
        "strict_ordering": "sched_config cannot be read" if site.policy is None else ordering,
        "job history": "" if is_true(site.server.get("job_history_enable")) else history,
        "dedicated time": unread and f"no job is extended while the hook cannot read {unread}",
    }


def hidden_jobs(site: PbsSite, owners: Collection[str]) -> str:
    """Why the listing, which has jobs of these owners, may lack everybody else's."""
    if not site.server or is_true(site.server.get("query_other_jobs")) or len(owners) > 1:
        return ""
    user, host = _account()
    if set(owners) - {user} or any(is_listed(site.server, role, user, host) for role in _ROLES):
        return ""
    return f"PBS shows {user} only its own jobs; {_make_manager(user, host)}"


def is_listed(server: Record, role: str, user: str, host: str) -> bool:
    """By the server's list, in which the first match decides. Root on its own host always is."""
    host = host.lower()
    if user == "root" and _short(server.get("server_host", "").lower()) == _short(host):
        return True
    for entry in server.get(role, "").split(","):
        name, _, pattern = entry.strip().lstrip("+-").partition("@")
        if name == user and any(
            fnmatchcase(h, pattern.lower() or "*") for h in (host, _short(host))
        ):
            return not entry.strip().startswith("-")
    return False


def _account() -> tuple[str, str]:
    return user_name(os.geteuid()), socket.getfqdn()


def _make_manager(user: str, host: str) -> str:
    return f'run qmgr -c "set server managers += {user}@{host}"'


def _short(host: str) -> str:
    return host.partition(".")[0]
