"""Runs the rescue benchmark on a set of profiles, with everything fitted out of fold."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import Struct

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.forecaster import COMBINER, CombinerPart, combiner_of
from lastlap.forecast.likelihood import SOURCES, Source
from lastlap.forecast.onnx_sessions import Session, open_session
from lastlap.training.bootstrap import interval
from lastlap.training.combiner.examples import examples_of
from lastlap.training.combiner.fit import fit_combiner
from lastlap.training.combiner.train import FEWEST_APPS
from lastlap.training.folds import HoldOut, folds, is_negative
from lastlap.training.held_out import Fitting, HeldOutRun, held_out_runs, with_earlier_runs
from lastlap.training.rescue.benchmark import (
    BenchmarkTerms,
    Calibration,
    ForecastFn,
    ReplayForecaster,
    Score,
    averaged,
    calibration,
    limit_in_grace_s,
    oracle,
    score_apps,
)

WASTE_COSTS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
#: With fewer examples than this, the clues are pooled as they come.
FEWEST_EXAMPLES = 500
#: Limits for a job that hung, as shares of its recording; the cap must end within that too.
_HUNG = BenchmarkTerms(limits=(0.5, 0.8))


class Details(Struct, frozen=True, kw_only=True):
    """The same runs under other terms."""

    #: With each source taken away.
    without: dict[str, Score]
    history_alone: Score
    oracle: Score
    #: With limits from 0.2 to 1.5 of the true length.
    wide_limits: Score
    #: With decisions a tenth of the walltime ahead, as a warning signal demands.
    early: Score
    #: With five samples kept in every 25.
    cruising: Score
    #: With a flat grace for every job, and only the hopeless ended within it.
    ending: Score
    #: The waste on each application's runs that stalled or never ended.
    hung: dict[str, float]
    #: By `waste_cost`, for the whole forecast and for history alone.
    curve: dict[float, Score]
    history_curve: dict[float, Score]


class RescueEvaluation(Struct, frozen=True, kw_only=True):
    """The benchmark's result."""

    hold_out: HoldOut
    sources: tuple[Source, ...]
    runs: int
    kept: float
    waste: float
    kept_interval: tuple[float, float]
    waste_interval: tuple[float, float]
    calibration: Calibration
    apps: dict[str, Score]
    details: Details | None


def evaluate(
    profiles: Sequence[Profile], hold_out: HoldOut, fitting: Fitting, detailed: bool = False
) -> RescueEvaluation:
    """Scores every complete run but those recorded only as references for a hung one."""
    scored = _scored(profiles)
    if not any(scored):
        raise LastlapError("no profile is of a run that completed, so no true length is known")
    everyone = held_out_runs(profiles, hold_out, fitting)
    subjects = [subject for subject, kept in zip(everyone, scored, strict=True) if kept]
    combiner = _combiners(profiles, everyone, fitting)
    seer = ReplayForecaster(combiner, fitting.without)
    fitting.runner.report(f"replaying {len(subjects)} runs")
    apps = score_apps(subjects, seer, BenchmarkTerms())
    mean, seed = averaged(apps.values()), fitting.settings.seed
    details = None
    if detailed:
        cruised = held_out_runs(profiles, hold_out, fitting, cruising=True)
        cruised = [subject for subject, kept in zip(cruised, scored, strict=True) if kept]
        details = _details(subjects, cruised, _hung(everyone), combiner, seer, fitting.without)
    return RescueEvaluation(
        hold_out=hold_out,
        sources=tuple(source for source in SOURCES if source not in fitting.without),
        runs=len(subjects),
        kept=mean.kept,
        waste=mean.waste,
        kept_interval=interval([score.kept for score in apps.values()], seed),
        waste_interval=interval([score.waste for score in apps.values()], seed),
        calibration=calibration(subjects, seer),
        apps=apps,
        details=details,
    )


def _scored(profiles: Sequence[Profile]) -> list[bool]:
    hung = {p.app for p in profiles if is_negative(p) and p.outcome != "completed"}
    return [p.outcome == "completed" and not (is_negative(p) and p.app in hung) for p in profiles]


def _combiners(
    profiles: Sequence[Profile], subjects: Sequence[HeldOutRun], fitting: Fitting
) -> Callable[[str], Session | None]:
    """For each application, a combiner fitted on other applications' examples alone."""
    apps, shipped = {profile.app for profile in profiles}, load_bundle(shipped_bundle_path())
    part = shipped.part(COMBINER, CombinerPart)
    if len(apps) < FEWEST_APPS and part and apps.isdisjoint(part.apps):
        # As on a site with so few applications.
        network = combiner_of(shipped)
        return lambda app: network
    seed, report = fitting.settings.seed, fitting.runner.report
    report("drawing examples for the combiner")
    examples = examples_of(profiles, [subjects], seed)
    fold_of = dict(zip((p.app for p in profiles), folds(profiles, "app"), strict=True))
    networks: dict[int, Session] = {}
    for fold in sorted(set(fold_of.values())):
        others = [example for example in examples if fold_of[example.app] != fold]
        if len(others) >= FEWEST_EXAMPLES:
            report(f"fitting combiner {fold + 1} on {len(others)} examples")
            networks[fold] = open_session(fit_combiner(others, seed), "combiner")
    return lambda app: networks.get(fold_of[app])


def _hung(everyone: Sequence[HeldOutRun]) -> list[HeldOutRun]:
    """The runs that were recorded hanging, each knowing its application's healthy runs."""
    healthy = defaultdict(list)
    for subject in everyone:
        if subject.profile.outcome == "completed":
            healthy[subject.profile.app].append(subject)
    return [
        replace(with_earlier_runs(s, healthy[s.profile.app]), phase=s.phase, equations=s.equations)
        for s in everyone
        if is_negative(s.profile) and s.profile.outcome != "completed"
    ]


def _details(
    subjects: Sequence[HeldOutRun],
    cruised: Sequence[HeldOutRun],
    hung: Sequence[HeldOutRun],
    combiner: Callable[[str], Session | None],
    seer: ForecastFn,
    without: frozenset[Source],
) -> Details:
    def score(
        seer: ForecastFn, rules: BenchmarkTerms | None = None, of: Sequence[HeldOutRun] = subjects
    ) -> Score:
        return averaged(score_apps(of, seer, rules or BenchmarkTerms()).values())

    def curve(seer: ForecastFn) -> dict[float, Score]:
        return {
            c: score(seer, BenchmarkTerms(policy=ExtendConfig(waste_cost=c))) for c in WASTE_COSTS
        }

    history = ReplayForecaster(combiner, (source for source in SOURCES if source != "history"))
    return Details(
        without={
            s: score(ReplayForecaster(combiner, without | {s})) for s in SOURCES if s not in without
        },
        history_alone=score(history),
        oracle=score(oracle),
        wide_limits=score(seer, BenchmarkTerms(limits=(0.2, 1.5))),
        early=score(seer, BenchmarkTerms(lead=0.1)),
        cruising=score(seer, of=cruised),
        ending=averaged(score_apps(subjects, seer, BenchmarkTerms(), limit_in_grace_s).values()),
        hung={app: one.waste for app, one in score_apps(hung, seer, _HUNG).items()},
        curve=curve(seer),
        history_curve=curve(history),
    )
