"""The tables that govern the hook and its policy."""

from typing import Literal

from lastlap.core.config.section import Section
from lastlap.core.durations import Cap, Duration

Mode = Literal["off", "observe", "act"]


class HookConfig(Section, frozen=True, kw_only=True):
    """The hook's cycle."""

    cycle: Duration = Duration(15)


class ExtendConfig(Section, frozen=True, kw_only=True):
    """When and by how much a limit is raised."""

    mode: Mode = "observe"
    #: The most that one job may get.
    max_extension: Cap = Cap("25%")
    #: The least that is granted at a time.
    step: Cap = Cap("5%")
    #: What a job with no forecast gets.
    on_unknown: Literal["nothing", "grace"] = "nothing"
    #: Trades rescues against waste: what an hour spent on a job that is killed anyway costs,
    #: in hours of finished work.
    waste_cost: float = 1.0
