"""Runs the rescue benchmark on a set of profiles, with everything fitted out of fold."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

from msgspec import Struct

from lastlap.core.channels import EPOCH_CHANNELS, PROGRESS_CHANNELS
from lastlap.core.config.hook import ExtendConfig
from lastlap.core.errors import LastlapError
from lastlap.core.profiles import Profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.combiner import COMBINER, Combiner, CombinerPart, combiner_of
from lastlap.forecast.onnx_sessions import open_session
from lastlap.forecast.sources import history, progress
from lastlap.forecast.sources.table import SOURCES
from lastlap.training.bootstrap import interval
from lastlap.training.combiner.augment import with_only
from lastlap.training.combiner.examples import examples_of
from lastlap.training.combiner.fit import fit_combiner
from lastlap.training.combiner.train import FEWEST_APPS
from lastlap.training.folds import HoldOut, folds, group_of, grouped, is_negative
from lastlap.training.held_out import (
    Fitting,
    HeldOutRun,
    held_out_runs,
    runs_in_order,
    with_earlier_runs,
)
from lastlap.training.rescue.benchmark import (
    BenchmarkTerms,
    ForecastFn,
    ReplayForecaster,
    Score,
    averaged,
    limit_in_grace_s,
    oracle,
    score_apps,
)
from lastlap.training.rescue.calibration import (
    Calibration,
    GrantBand,
    calibration,
    error_at_quarter,
    grant_bands,
    is_longest,
    warning_rates,
)

#: `later` holds out all that ended after a run began, so that runs are learned in order of time.
RescueHoldOut = HoldOut | Literal["later"]

WASTE_COSTS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
#: With fewer examples than this, the likelihoods are pooled as they come.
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
    #: The waste on each program's runs that stalled or never ended.
    hung: dict[str, float]
    #: By `waste_cost`, for the whole forecast and for history alone.
    curve: dict[float, Score]
    history_curve: dict[float, Score]


class GroupScore(Struct, frozen=True, kw_only=True):
    """The result for some of the programs."""

    runs: int
    kept: float
    waste: float
    error_at_quarter: float


class RescueEvaluation(Struct, frozen=True, kw_only=True):
    """The benchmark's result."""

    hold_out: RescueHoldOut
    sources: tuple[str, ...]
    runs: int
    kept: float
    waste: float
    kept_interval: tuple[float, float]
    waste_interval: tuple[float, float]
    coverage: float | None
    #: The shares of too short limits, and of sufficient ones, that were warned of.
    warned: float
    false_warnings: float
    calibration: Calibration
    #: The same on the runs that are longer than all their earlier ones.
    longest: Calibration
    #: And on those runs once they have passed the longest earlier one.
    outlived: Calibration
    grants: tuple[GrantBand, ...]
    error_at_quarter: float
    #: By the profiles' `group`, and within it for the programs with and without a reader.
    groups: dict[str, GroupScore]
    apps: dict[str, Score]
    details: Details | None


def evaluate(
    profiles: Sequence[Profile], hold_out: RescueHoldOut, fitting: Fitting, detailed: bool = False
) -> RescueEvaluation:
    """Scores every complete run but those recorded only as references for a hung one."""
    scored = _scored(profiles)
    if not any(scored):
        raise LastlapError("no profile is of a run that completed, so no true length is known")
    if progress.NAME in fitting.without:
        profiles = [*map(_unread, profiles)]
    everyone, combiners = _out_of_fold(profiles, hold_out, fitting)
    runs = list(compress(everyone, scored))
    forecast_at = ReplayForecaster(fitting.without)
    fitting.runner.report(f"replaying {len(runs)} runs")
    apps = score_apps(runs, forecast_at, BenchmarkTerms())
    mean, seed = averaged(apps.values()), fitting.settings.seed
    ranges = calibration(runs, forecast_at)
    warned, false_warnings = warning_rates(runs, forecast_at)
    longest, details = [*filter(is_longest, runs)], None
    if detailed:
        cruised = _held_out(profiles, hold_out, fitting, cruising=True)
        cruised = [run.using(combiners.get(run.profile.app)) for run in compress(cruised, scored)]
        details = _details(runs, cruised, _hung(everyone), forecast_at, fitting.without)
    return RescueEvaluation(
        hold_out=hold_out,
        sources=tuple(source for source in SOURCES if source not in fitting.without),
        runs=len(runs),
        kept=mean.kept,
        waste=mean.waste,
        kept_interval=interval([score.kept for score in apps.values()], seed),
        waste_interval=interval([score.waste for score in apps.values()], seed),
        coverage=ranges.coverage,
        warned=warned,
        false_warnings=false_warnings,
        calibration=ranges,
        longest=calibration(longest, forecast_at),
        outlived=calibration(longest, forecast_at, once_outlived=True),
        grants=grant_bands(runs, forecast_at, BenchmarkTerms()),
        error_at_quarter=error_at_quarter(runs, forecast_at),
        groups=_groups(runs, forecast_at),
        apps=apps,
        details=details,
    )


def _unread(profile: Profile) -> Profile:
    """As on a site that reads no output, where last phase and the equations get none either."""
    recorded = {name for series in profile.series for name in series.channels}
    return with_only(profile, recorded - {*PROGRESS_CHANNELS, *EPOCH_CHANNELS})


def _held_out(
    profiles: Sequence[Profile], hold_out: RescueHoldOut, fitting: Fitting, cruising: bool = False
) -> list[HeldOutRun]:
    if hold_out == "later":
        return runs_in_order(profiles, fitting, cruising)
    return held_out_runs(profiles, hold_out, fitting, cruising)


def scored_runs(
    profiles: Sequence[Profile], hold_out: HoldOut, fitting: Fitting
) -> list[HeldOutRun]:
    """The runs that `evaluate` scores, each with the models that were fitted without it."""
    return list(compress(_out_of_fold(profiles, hold_out, fitting)[0], _scored(profiles)))


def _out_of_fold(
    profiles: Sequence[Profile], hold_out: RescueHoldOut, fitting: Fitting
) -> tuple[list[HeldOutRun], dict[str, Combiner | None]]:
    everyone = _held_out(profiles, hold_out, fitting)
    combiners = _combiners(profiles, everyone, fitting, as_shipped=hold_out == "later")
    return [run.using(combiners.get(run.profile.app)) for run in everyone], combiners


def _scored(profiles: Sequence[Profile]) -> list[bool]:
    hung = {p.app for p in profiles if is_negative(p) and p.outcome != "completed"}
    return [p.outcome == "completed" and not (is_negative(p) and p.app in hung) for p in profiles]


def _groups(runs: Sequence[HeldOutRun], forecast_at: ForecastFn) -> dict[str, GroupScore]:
    def score(own: Sequence[HeldOutRun]) -> GroupScore:
        mean = averaged(score_apps(own, forecast_at, BenchmarkTerms()).values())
        error = error_at_quarter(own, forecast_at)
        return GroupScore(runs=len(own), kept=mean.kept, waste=mean.waste, error_at_quarter=error)

    read = {
        run.profile.app
        for run in runs
        if run.profile.progress and any(change.reader for change in run.profile.progress.changes)
    }
    groups = {}
    for name, own in grouped(runs, lambda run: group_of(run.profile)).items():
        groups[name] = score(own)
        halves = grouped(own, lambda run: "a reader" if run.profile.app in read else "no reader")
        if len(halves) > 1:
            groups |= {f"{name}, with {kind}": score(half) for kind, half in halves.items()}
    return groups


def _combiners(
    profiles: Sequence[Profile], runs: Sequence[HeldOutRun], fitting: Fitting, as_shipped: bool
) -> dict[str, Combiner | None]:
    """For each program, a combiner fitted on other programs' examples alone."""
    apps, shipped = {profile.app for profile in profiles}, load_bundle(shipped_bundle_path())
    part = shipped.part(COMBINER, CombinerPart)
    if (as_shipped or len(apps) < FEWEST_APPS) and part and apps.isdisjoint(part.apps):
        # As on a site that has not trained a bundle, or has so few programs.
        return dict.fromkeys(apps, combiner_of(shipped))
    seed, report = fitting.settings.seed, fitting.runner.report
    report("drawing examples for the combiner")
    examples = examples_of(profiles, [runs], seed)
    fold_of = dict(zip((p.app for p in profiles), folds(profiles, "app"), strict=True))
    fitted: dict[int, Combiner] = {}
    for fold in sorted(set(fold_of.values())):
        others = [example for example in examples if fold_of[example.app] != fold]
        if len(others) >= FEWEST_EXAMPLES:
            report(f"fitting combiner {fold + 1} on {len(others)} examples")
            model, layout = fit_combiner(others, seed)
            fitted[fold] = Combiner(open_session(model, COMBINER), layout)
    return {app: fitted.get(fold) for app, fold in fold_of.items()}


def _hung(everyone: Sequence[HeldOutRun]) -> list[HeldOutRun]:
    """The runs that were recorded hanging, each knowing its program's healthy runs."""
    complete = (run.recording for run in everyone if run.profile.outcome == "completed")
    healthy = grouped(complete, lambda one: one.profile.app)
    return [
        replace(informed, forecaster=run.forecaster)
        for run in everyone
        if is_negative(run.profile) and run.profile.outcome != "completed"
        for informed in with_earlier_runs([run.recording], healthy.get(run.profile.app, []))
    ]


def _details(
    runs: Sequence[HeldOutRun],
    cruised: Sequence[HeldOutRun],
    hung: Sequence[HeldOutRun],
    forecast_at: ForecastFn,
    without: frozenset[str],
) -> Details:
    def score(forecast_at: ForecastFn, of: Sequence[HeldOutRun] = runs, **terms: Any) -> Score:
        return averaged(score_apps(of, forecast_at, BenchmarkTerms(**terms)).values())

    def curve(forecast_at: ForecastFn) -> dict[float, Score]:
        return {c: score(forecast_at, policy=ExtendConfig(waste_cost=c)) for c in WASTE_COSTS}

    baseline = ReplayForecaster(SOURCES.keys() - {history.NAME}, at_request=False)
    return Details(
        without={s: score(ReplayForecaster(without | {s})) for s in SOURCES if s not in without},
        history_alone=score(baseline),
        oracle=score(oracle),
        wide_limits=score(forecast_at, limits=(0.2, 1.5)),
        early=score(forecast_at, lead=0.1),
        cruising=score(forecast_at, of=cruised),
        ending=averaged(score_apps(runs, forecast_at, BenchmarkTerms(), limit_in_grace_s).values()),
        hung={app: one.waste for app, one in score_apps(hung, forecast_at, _HUNG).items()},
        curve=curve(forecast_at),
        history_curve=curve(baseline),
    )
