from types import SimpleNamespace

import numpy as np
import pytest

from lastlap.core.forecasts import Forecast
from lastlap.training.replay.forecast_errors import (
    errors_of,
    forecast_with,
    shipped_errors,
)
from lastlap.training.rescue.benchmark import BenchmarkTerms, averaged, score_apps


def test_a_job_of_any_length_gets_the_errors_and_abstentions_of_its_run():
    def doubled(age_s):
        return Forecast(quantiles_s=(2 * (10 - age_s),) * 23 if age_s > 5 else (), counted=True)

    errors = errors_of(doubled, 10)
    assert forecast_with(errors, 8000, 3000).remaining_s() is None
    later = forecast_with(errors, 8000, 6000)
    assert later.counted and later.remaining_s() == pytest.approx(4000, rel=0.01)


def test_drawn_forecasts_score_in_the_rescue_benchmark_as_the_real_ones_did():
    shipped = shipped_errors()
    runs = [
        SimpleNamespace(
            errors=errors, profile=SimpleNamespace(app=app, duration_s=1e4, outcome="completed")
        )
        for app, each in enumerate(shipped.runs)
        for errors in each
    ]
    scores = score_apps(runs, lambda run, s: forecast_with(run.errors, 1e4, s), BenchmarkTerms())
    score = averaged(scores.values())
    assert (score.kept, score.waste) == pytest.approx((shipped.kept, shipped.waste), abs=0.03)


def test_the_error_in_a_jobs_end_shrinks_as_it_ages():
    runs = [shipped_errors().drawn(lot) for lot in np.arange(500) / 500]

    def error_s(age_s):
        medians_s = (forecast_with(run, 100, age_s).remaining_s() for run in runs)
        return np.median([abs(age_s + each - 100) for each in medians_s if each])

    assert error_s(10) > error_s(50) > error_s(80) > 0


def test_every_application_is_drawn_as_often():
    shipped = shipped_errors()
    count = 10 * len(shipped.runs)
    drawn = [shipped.drawn((n + 0.5) / count) for n in range(count)]
    assert {sum(any(run is own for own in app) for run in drawn) for app in shipped.runs} == {10}
