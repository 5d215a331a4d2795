"""The configuration of a new site: what `init` writes, and what a replay assumes without one."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from lastlap.core.config import CONFIG_VERSION, Config, parse_config
from lastlap.core.config.controller import ControllerConfig

_TEMPLATE = """\
# Relative paths start from this file's folder. Durations are written like 90s, 20m or 1h30m.
# deploy/lastlap.toml, in lastlap's source, shows every key with its default.
version = {version}
scheduler = "{scheduler}"
state = {state}
keys = "keys"

[controller]
# Nodes must be able to reach this address.
listen = "{listen}"
{address}
[node]
# Jobs' output, arguments and small input files are read for their step counts. That happens on
# the node, with the owner's rights, and no text leaves it. See docs/progress.md.
progress = true
progress_inputs = true
# Enough for perf to count many jobs on a node with hundreds of CPUs.
descriptors = 32768
# NVIDIA GPUs are read on nodes that have the driver. See docs/gpus.md.
gpus = true

[notices]
# Owners find warnings in their job's comment. docs/notices.md adds mail and webhooks.
comment = true

[budgets]
# Shares of each one's own use in the last 30 days, or core-hours without quotes.
array = "15%"
user = "15%"
account = "10%"
# The least that each share comes to, in core-hours.
array_floor = 2000
user_floor = 5000
account_floor = 20000
# A job counts for its billing weight, where the scheduler has one.
billing = true

[gpus]
# GPU-hours have budgets of their own, and preemption and backfill serve GPU jobs. See docs/gpus.md.
counted = true

[extend]
# "observe" records what would be done and changes nothing; "act" does it.
mode = "{mode}"
# The most that one job may get: a duration, or a share of its walltime.
max_extension = "{cap}"
# To let owners ask for time with `lastlap ask`, set the most that one job may then have.
#max_request = "100%"
# What a job with no forecast gets: "nothing", or "grace" up to the cap.
on_unknown = "{on_unknown}"
# A job that will overrun gets its time as soon as that delays no planned start.
early = true
# A job that checkpoints risks only its work since the last, and may be extended to the next.
checkpoints = true
"""


@dataclass(frozen=True, kw_only=True)
class InitialSettings:
    """What an administrator may choose on the command line, with its defaults."""

    scheduler: str = "local"
    state: str = "state"
    listen: str = ControllerConfig().listen
    #: Where clients find a controller that listens on every interface.
    address: str = ""
    mode: str = "observe"
    cap: str = "25%"
    on_unknown: str = "nothing"

    def text(self) -> str:
        written = {
            "version": CONFIG_VERSION,
            "state": json.dumps(self.state, ensure_ascii=False),
            "address": f'address = "{self.address}"\n' if self.address else "",
        }
        return _TEMPLATE.format_map(asdict(self) | written)

    def config(self) -> Config:
        return parse_config(self.text(), Path("lastlap.toml"))
