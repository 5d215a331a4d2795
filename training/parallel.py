"""Runs many fits through joblib or Dask, and keeps each result so that work resumes."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from lastlap import __version__
from lastlap.core.errors import LastlapError
from lastlap.forecast.trace import Floats
from lastlap.training.lastphase.fitting import FitSpec, fit
from lastlap.training.lastphase.runs import LabelledRun

#: Part of every cache key. Raise it with any change to features, labels or fitting.
RECIPE = 4
#: Cached results that have not been used for this long are removed.
KEEP_S = 30 * 86400
_SUFFIX = ".fit"
_REPORT_EVERY_S = 5.0

T = TypeVar("T")
#: A classifier's chances at each moment, by the digest of the run.
Answers = dict[str, Floats]
#: A classifier to fit, and the runs to try it on.
FitTask = tuple[FitSpec, Sequence[LabelledRun]]


@dataclass(frozen=True, kw_only=True)
class Runner:
    """Where fits run, and where their results are kept."""

    cache: Path | None = None
    jobs: int = 1
    #: A Dask scheduler's address, or its scheduler file.
    dask: str | None = None
    report: Callable[[str], None] = lambda line: None
    _known: dict[str, Any] = field(default_factory=dict)

    def answers(self, title: str, tasks: Sequence[FitTask]) -> list[Answers]:
        """For each spec, its classifier's answers about the runs beside it."""
        keys = [_key("answers", spec) for spec, _ in tasks]
        wanted: dict[str, FitTask] = {}
        for key, (spec, runs) in zip(keys, tasks, strict=True):
            known = self._recall(key, dict[str, bytes])
            if known is None or any(run.digest not in known for run in runs):
                # Folds that differ only in runs that teach nothing share one spec.
                earlier = wanted[key][1] if key in wanted else ()
                wanted[key] = (spec, list(dict.fromkeys([*earlier, *runs])))
        for key, result in self._compute(title, _fit_and_ask, wanted, len(set(keys))):
            self._keep(key, self._known.get(key, {}) | result)
        return [
            {run: np.frombuffer(raw, "<f4").astype(float) for run, raw in self._known[key].items()}
            for key in keys
        ]

    def results(
        self, title: str, work: Callable[..., T | None], kind: type[T], tasks: Sequence[FitTask]
    ) -> list[T | None]:
        """`work(spec, runs)` for each, which must give a `kind` that msgspec can keep."""
        keys = [_key([work.__name__, *(r.digest for r in runs)], spec) for spec, runs in tasks]
        pairs = zip(keys, tasks, strict=True)
        wanted = {key: task for key, task in pairs if self._recall(key, kind) is None}
        for key, result in self._compute(title, work, wanted, len(keys)):
            self._keep(key, result)
        return [self._known[key] for key in keys]

    def tidy(self) -> None:
        """Removes results that have long been unused."""
        for path in self.cache.glob(f"*{_SUFFIX}") if self.cache else ():
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - KEEP_S:
                    path.unlink()

    def _compute(
        self, title: str, work: Callable[..., T], wanted: dict[str, FitTask], total: int
    ) -> Iterator[tuple[str, T]]:
        done = total - len(wanted)
        if total:
            self.report(f"{title}: {total} to fit" + (f", {done} already done" if done else ""))
        if not wanted:
            return
        import joblib

        calls = (joblib.delayed(_keyed)(key, work, *given) for key, given in wanted.items())
        reported_s = time.monotonic()
        with self._backend():
            for result in joblib.Parallel(return_as="generator_unordered", batch_size=1)(calls):
                yield result
                done += 1
                if time.monotonic() - reported_s > _REPORT_EVERY_S:
                    self.report(f"{title}: {done} of {total}")
                    reported_s = time.monotonic()

    @contextmanager
    def _backend(self) -> Iterator[None]:
        import joblib
        from threadpoolctl import threadpool_limits

        if self.dask is None:
            with joblib.parallel_config(n_jobs=self.jobs), threadpool_limits(1):
                yield
            return
        with _dask_client(self.dask), joblib.parallel_config(backend="dask", n_jobs=-1):
            yield

    def _recall(self, key: str, kind: type[T]) -> T | None:
        if key not in self._known and self.cache:
            path = self.cache / (key + _SUFFIX)
            # A damaged entry is fitted again.
            with suppress(OSError, msgspec.DecodeError):
                content = path.read_bytes()
                if hashlib.sha256(content[32:]).digest() == content[:32]:
                    self._known[key] = msgspec.msgpack.decode(content[32:], type=kind)
                    path.touch()
        return self._known.get(key)

    def _keep(self, key: str, result: object) -> None:
        self._known[key] = result
        if self.cache is None:
            return
        content = msgspec.msgpack.encode(result)
        draft = self.cache / f"{key}.{os.getpid()}{_SUFFIX}"
        try:
            self.cache.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(content).digest() + content)
            draft.replace(self.cache / (key + _SUFFIX))
        except OSError as error:
            raise LastlapError(
                f"cannot write to the cache {self.cache}: {error.strerror}; see --cache"
            ) from None


def _key(purpose: object, spec: FitSpec) -> str:
    # The gate and the folds choose among specs; they do not change what one teaches.
    settings = replace(spec.settings, gate=0.0, folds=None)
    runs = [run.digest for run in spec.runs]
    facts = (RECIPE, __version__, purpose, spec.kind, spec.learner, settings, runs)
    return hashlib.sha256(msgspec.json.encode([facts, sorted(spec.predictable)])).hexdigest()[:32]


def _keyed(key: str, work: Callable[..., T], *given: object) -> tuple[str, T]:
    return key, work(*given)


def _fit_and_ask(spec: FitSpec, runs: Sequence[LabelledRun]) -> dict[str, bytes]:
    fitted = fit(spec)
    chances = (fitted.chances(run) if fitted else run.moments_s * np.nan for run in runs)
    return {run.digest: one.astype("<f4").tobytes() for run, one in zip(runs, chances, strict=True)}


def _dask_client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise LastlapError("--dask needs the dask extra: pip install '.[dask]'") from None
    if ":" not in scheduler and not Path(scheduler).is_file():
        raise LastlapError(f"{scheduler} is neither a Dask scheduler's address nor its file")
    try:
        return Client(
            **{"address" if ":" in scheduler else "scheduler_file": scheduler}, timeout=10
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise LastlapError(f"cannot reach the Dask scheduler {scheduler}: {error}") from None
