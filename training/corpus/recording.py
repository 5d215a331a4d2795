"""Works out which runs of a list are still to be recorded, and records one."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lastlap.core.errors import LastlapError
from lastlap.core.profile_files import profile_paths, read_profile, write_profile
from lastlap.core.profiles import Profile
from lastlap.training.corpus.inputs import last_line, run_folder
from lastlap.training.corpus.workloads import WorkloadCase
from lastlap.training.record import record

LOG = "job.log"
#: Added to the name of a profile whose case has since been described differently.
SUPERSEDED = ".superseded"


@dataclass(frozen=True)
class PlannedRun:
    """One of a case's runs, counted from 1."""

    case: WorkloadCase
    number: int
    #: Profiles of this case from another recipe, which must not pass for the same input.
    outdated: tuple[Path, ...] = ()


def pending(cases: Sequence[WorkloadCase], folder: Path) -> list[PlannedRun]:
    """The runs that the folder lacks: every first run, then every second, and so on.

    A recording that is cut short then still covers every program, and a passing load on the
    machine does not fall on all the runs of one.
    """
    recipes = {case.name: case.recipe for case in cases}
    done: set[tuple[str, str | None]] = set()
    outdated: dict[str, list[Path]] = {}
    for path in profile_paths(folder) if folder.exists() else []:
        profile = read_profile(path)
        name = f"{profile.app}/{profile.input}"
        if name in recipes and "recipe" in profile.tags:
            if profile.tags["recipe"] == recipes[name]:
                done.add((name, profile.tags.get("run")))
            else:
                outdated.setdefault(name, []).append(path)
    runs = [
        PlannedRun(case, number, tuple(outdated.get(case.name, ())))
        for case in cases
        for number in range(1, case.runs + 1)
        if (case.name, str(number)) not in done
    ]
    return sorted(runs, key=lambda run: run.number)


def record_run(run: PlannedRun, folder: Path, cache: Path) -> Profile:
    """Runs the case in a fresh folder and saves its profile, unless the program fails."""
    case, workload = run.case, run.case.workload
    with run_folder(case, cache) as place, ExitStack() as files:
        log = files.enter_context((place / LOG).open("wb"))
        source = place / workload.stdin if workload.stdin else Path(os.devnull)
        data = files.enter_context((place / workload.stdout).open("xb")) if workload.stdout else log
        profile = record(
            case.command,
            app=case.app,
            input=case.input,
            cwd=place,
            env=os.environ | {"PWD": str(place)} | case.env,
            stdin=files.enter_context(source.open("rb")),
            stdout=data,
            stderr=log,
            tags=case.tags | {"run": str(run.number), "recipe": case.recipe},
            walltime_s=case.walltime_s,
            by_rank=workload.by_rank,
            mica_sample_s=case.mica_sample_s,
            mica_whole_run=workload.mica_whole_run,
        )
        if profile.outcome not in ("completed", "timeout"):
            raise LastlapError(f"{case.command[0]} failed: {last_line(place / LOG)}")
    for path in run.outdated:
        if path.exists():
            path.rename(path.with_name(path.name + SUPERSEDED))
    write_profile(profile, folder)
    return profile
