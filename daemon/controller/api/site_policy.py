"""What owners' answers need of the hook's policy, which the controller does not import."""

from collections.abc import Callable
from typing import Protocol

from lastlap.core.config import Config
from lastlap.core.wire.admin import JobRow, PolicyInputs
from lastlap.core.wire.hook import HookStatus


class SitePolicy(Protocol):
    """`lastlap controller` supplies `admin.next_action.NextActions`."""

    def next(self, row: JobRow, inputs: PolicyInputs | None) -> tuple[str, str, float, bool] | None:
        """The action, its reason, the time until then, and whether it will only be recorded."""


#: It takes the configuration, whether actions are paused, and the hook's last report.
SitePolicyMaker = Callable[[Config, bool, HookStatus | None], SitePolicy]
