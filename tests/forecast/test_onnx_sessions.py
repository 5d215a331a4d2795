import sys

import numpy as np
import pytest

from lastlap.core.errors import FormatError
from lastlap.forecast import bundle as bundles
from lastlap.forecast import onnx_sessions as sessions
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.lastphase import LastPhaseModels
from tests.shipped import shipped_job


def test_models_that_share_a_session_answer_as_they_do_alone(monkeypatch):
    jobs = [
        shipped_job(app, share, name=name)
        for app in ("xz", "zstd", "sqlite")
        for name in (app, "new")
        for share in (0.5, 0.93, 0.99)
    ]

    def chances(bundle):
        return [getattr(one, "probability", -1) for one in LastPhaseModels(bundle).judge(jobs)]

    alone = chances(load_bundle(shipped_bundle_path()))
    opened, open_session = [], sessions.open_session
    monkeypatch.setattr(bundles, "MANY_FILES", 0)
    monkeypatch.setattr(sessions, "open_session", lambda *a: opened.append(a) or open_session(*a))
    shared = load_bundle(shipped_bundle_path())
    assert chances(shared) == pytest.approx(alone, abs=1e-5)
    assert np.ptp(alone) > 0.9
    Forecaster.of(shared)
    assert 0 < len(opened) < len(list(shipped_bundle_path().glob("*.onnx"))) / 2


@pytest.mark.parametrize("model", [b"junk", b""])
def test_a_file_that_is_no_model_is_named_among_many_too(model):
    with pytest.raises(FormatError, match=r"cannot load model x\.onnx"):
        sessions.SharedGraphs().open(model, "x.onnx")


def test_a_session_keeps_no_copy_of_its_file():
    model = min(shipped_bundle_path().glob("combiner.*.onnx")).read_bytes()
    references = sys.getrefcount(model)
    session = sessions.open_session(model, "combiner")
    assert sys.getrefcount(model) == references
    width = session.get_inputs()[0].shape[1]
    assert len(session.run(None, {"features": np.zeros((2, width), np.float32)})[0]) == 2
