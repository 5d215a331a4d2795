"""A real hook on a private Slurm, with forecasts that the test dictates."""

from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.slurm.adapter import Slurm
from tests.plugin.stage import ScriptedController, configured, wait_for

#: Decides at once, so that a test need not wait for a limit to come near.
EAGER = """
[slurm]
client = "commands"
[extend]
mode = "act"
lead = "1h"
short_lead = "100%"
max_extension = "2m"
"""


class Hooked:
    def __init__(self, cluster, text=EAGER):
        config = configured(cluster.folder, text)
        self.controller = ScriptedController()
        self.script, self.decisions = self.controller.script, self.controller.decisions
        self.cycle = Hook(config, Slurm(config, cluster.env), self.controller).cycle

    def decision(self, job_id, *actions, timeout_s=60):
        """Cycles until there is one."""
        try:
            return wait_for(lambda: self.decisions(job_id, *actions), timeout_s, self.cycle)[-1]
        except AssertionError as error:
            raise AssertionError(f"no {actions} among {self.decisions(job_id)}") from error
