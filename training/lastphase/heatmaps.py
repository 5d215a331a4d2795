"""Draws runs as the paper's heatmaps, with the last phase marked and the held-out answers below."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lastlap.core.errors import LastlapError
from lastlap.core.escaping import printable
from lastlap.core.profiles import Profile
from lastlap.forecast.sources.lastphase.models import YES
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.labels import scaled_samples
from lastlap.training.lastphase.runs import LabelledRun
from lastlap.training.parallel import Answers

MOST_PANELS = 4


def draw_heatmaps(
    profiles: Sequence[Profile], runs: Sequence[LabelledRun], answers: Answers, folder: Path
) -> list[Path]:
    """One picture for each program, with a run of each of its first inputs."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    apps: dict[str, dict[str, tuple[Profile, LabelledRun]]] = {}
    for profile, run in zip(profiles, runs, strict=True):
        if len(run.moments_s):
            apps.setdefault(profile.app, {}).setdefault(profile.input, (profile, run))
    paths = []
    for app, inputs in apps.items():
        panels = list(inputs.values())[:MOST_PANELS]
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", app)[:60]
        path = folder / f"{stem}{'' if stem == app else zlib.crc32(app.encode())}.png"
        with rc_context({"text.parse_math": False, "font.size": 8}):
            figure = Figure(figsize=(1.5 + 3.5 * len(panels), 4), layout="constrained")
            axes = figure.subplots(
                2, len(panels), squeeze=False, sharex="col", height_ratios=[4, 1]
            )
            for (profile, run), (top, bottom) in zip(panels, axes.T, strict=True):
                _panel(top, bottom, profile, run, answers[run.digest])
            try:
                folder.mkdir(parents=True, exist_ok=True)
                figure.savefig(path, dpi=100, metadata={"Software": None})
            except OSError as error:
                raise LastlapError(f"cannot write {path}: {error.strerror}") from None
        paths.append(path)
    return paths


def _panel(top: Any, bottom: Any, profile: Profile, run: LabelledRun, chances: Floats) -> None:
    names, starts_s, samples = scaled_samples(profile)
    edges_s = np.append(starts_s, starts_s[-1] + profile.period_s)
    top.pcolormesh(edges_s, np.arange(len(names) + 1), samples.T, cmap="YlOrRd", vmin=0, vmax=1)
    top.set_yticks(np.arange(len(names)) + 0.5, [printable(name) for name in names])
    top.invert_yaxis()
    ending = f"last phase by {run.phase.origin}" if run.phase else profile.outcome
    top.set_title(printable(f"{profile.app} {profile.input}"[:40] + f": {ending}"))
    bottom.plot(run.moments_s, chances, color="tab:blue")
    bottom.axhline(YES, color="grey", linewidth=0.5)
    bottom.set(xlabel="age (s)", ylabel="held-out score", ylim=(-0.05, 1.05))
    for axis in (top, bottom) if run.phase else ():
        axis.axvline(run.phase and run.phase.start_s, color="black")
