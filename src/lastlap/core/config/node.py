"""The `[node]` table."""

import re
from pathlib import Path

from lastlap.core.config.section import Section
from lastlap.core.durations import LONGEST_WAIT_S, Duration
from lastlap.core.mica import SAMPLE_S


class NodeConfig(Section, frozen=True, kw_only=True):
    """How the node daemon finds and samples jobs."""

    #: Time between windows while no decision is near. With zero, every job is sampled continuously.
    cruise: Duration = Duration(30)
    #: Time between searches for jobs; from 10 ms to 24 days.
    scan: Duration = Duration(2)
    #: The share of jobs that is sampled continuously from start to end, for training.
    sample_share: float = 0.02
    #: The perf events to count besides the clocks and faults: their names, `basic` or `awty`.
    events: tuple[str, ...] = ("basic",)
    #: File descriptors that counting may hold open, for all jobs together.
    descriptors: int = 8192
    #: A lock file. lastlap leaves the hardware counters to the jobs of the user who owns it.
    counter_lock: Path | None = None
    #: Whether the end of jobs' output is read for their progress.
    progress: bool = False
    #: Whether `progress` may also read the start of the output, the arguments, small input files
    #: and the names of new files. Readers and learning need this.
    progress_inputs: bool = False
    #: A folder of the site's own readers.
    progress_readers: Path | None = None
    #: The site's own regular expressions for progress, each with a group named `percent`, or two
    #: named `done` and `total`.
    progress_patterns: tuple[str, ...] = ()
    #: Whether NVIDIA GPUs are read, on a node that has their driver.
    gpus: bool = False
    #: Whether young jobs may be stopped for moments, to measure their mix of instructions.
    mica: bool = False
    #: How much of a job's start those measurements are spread over.
    mica_sample: Duration = Duration(SAMPLE_S)

    @property
    def reads_inputs(self) -> bool:
        return self.progress and self.progress_inputs

    def __post_init__(self) -> None:
        if not 0.01 <= self.scan <= LONGEST_WAIT_S:
            raise ValueError("scan must lie between 10ms and 24d")
        if self.mica_sample <= 0:
            raise ValueError("mica_sample must be above zero")
        if not 0 <= self.sample_share <= 1:
            raise ValueError("sample_share must be from 0 to 1")
        if self.descriptors < 0:
            raise ValueError("descriptors must not be negative")
        for pattern in self.progress_patterns:
            try:
                groups = re.compile(pattern).groupindex.keys()
            except (re.error, ValueError, OverflowError, RecursionError) as error:
                raise ValueError(f"progress pattern {pattern!r}: {error}") from None
            if "percent" not in groups and not groups >= {"done", "total"}:
                raise ValueError(
                    f"progress pattern {pattern!r} needs a group named percent, or done and total"
                )
