"""Times last-phase inference beside one core's matrix multiply and Keras, and weighs 500 models."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import tempfile
import time
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.meters import memory_mb
from lastlap.core.profile_files import profile_paths, read_profile
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path, stored_name
from lastlap.forecast.evidence import Abstention, Evidence
from lastlap.forecast.sources.lastphase import LastPhaseModels
from lastlap.forecast.sources.lastphase.classify import run_network
from lastlap.forecast.sources.lastphase.models import PART, LastPhasePart
from lastlap.forecast.trace import Trace
from lastlap.training.bundle import Part, write_bundle

CORPUS = Path(__file__).parents[1] / "training/corpus/profiles"
MODELS = 500
WINDOWS = 2048


def rate(work, count, seconds=0.3):
    """The best of five trials, in `count` for each CPU-second."""
    work()
    best = 0.0
    for _ in range(5):
        start, rounds = time.process_time(), 0
        while (spent := time.process_time() - start) < seconds:
            work()
            rounds += 1
        best = max(best, rounds * count / spent)
    return best


def flops(width):
    """The network's multiplications and additions for one window."""
    lstms = sum(2 * 5 * 4 * units * (fed + units) for fed, units in ((width, 64), (128, 32)))
    return 2 * (lstms + 64 * 32 + 32 * 16 + 16 * 8 + 8 * 4 + 4)


def live_job(models):
    """An application with its own classifier, and one of its runs as the controller holds it."""
    for profile in map(read_profile, profile_paths(CORPUS)):
        known = models.apps.get(profile.app)
        if known and known.classifier and len(profile.series) == 1:
            job = Evidence.of(profile).until(0.8 * profile.duration_s)
            (whole,) = job.parts
            kept = np.r_[0 : len(whole) - 6 : 4, -6:0]
            thinned = Trace(whole.channels, whole.ages_s[kept], whole.values[kept])
            return known, replace(job, parts=(thinned,))
    sys.exit("the shipped bundle has no application's classifier")


def many_models(bundle, known, job):
    """The whole process's peak, after every one of 500 applications has been judged."""
    file = known.classifier.file
    onnx = (bundle.path / stored_name(file, bundle.manifest.files[file])).read_bytes()
    apps = {
        f"app{n}": msgspec.structs.replace(
            known, classifier=msgspec.structs.replace(known.classifier, file=f"{PART}-{n}.onnx")
        )
        for n in range(MODELS)
    }
    files = {one.classifier.file: onnx for one in apps.values()}
    with tempfile.TemporaryDirectory() as folder:
        # Written by another process, as a controller's bundle is.
        part = Part(name=PART, data=LastPhasePart(gate=0.7, apps=apps), models=files)
        writer = get_context("fork").Process(target=write_bundle, args=(Path(folder), [part]))
        writer.start()
        writer.join()
        source = LastPhaseModels(load_bundle(Path(folder)))
    answers = source.judge([replace(job, app=app) for app in apps for _ in range(20)])
    assert not any(isinstance(answer, Abstention) for answer in answers)
    return memory_mb("self")


def main():
    bundle = load_bundle(shipped_bundle_path())
    known, job = live_job(bundle.part(PART, LastPhasePart))
    megabytes = many_models(bundle, known, job)

    session = bundle.session(known.classifier.file)
    width = len(known.classifier.features.names)
    random = np.random.default_rng(0)
    inputs = random.standard_normal((WINDOWS, 5, width), dtype=np.float32)
    square = random.standard_normal((1024, 1024), dtype=np.float32)
    peak = rate(lambda: square @ square, 2 * 1024**3)
    batched = rate(lambda: run_network(session, inputs), WINDOWS)
    single = rate(lambda: run_network(session, inputs[:1]), 1)
    source = LastPhaseModels(bundle)
    jobs = rate(lambda: source.judge([job] * WINDOWS), WINDOWS)

    from lastlap.training.lastphase.network import build

    model = build(width, unroll=False)
    keras_batched = rate(lambda: model.predict(inputs, batch_size=1024, verbose=0), WINDOWS)
    keras_single = rate(lambda: model.predict(inputs[:1], verbose=0), 1)

    share = batched * flops(width) / peak
    print(f"matrix multiply, one core    {peak / 1e9:8.0f} GFLOP/s")
    print(f"onnxruntime, batched         {batched:8.0f} windows/s, {share:.0%} of that rate")
    print(f"Keras predict, batched       {keras_batched:8.0f} windows/s")
    print(f"onnxruntime, one at a time   {single:8.0f} windows/s")
    print(f"Keras predict, one at a time {keras_single:8.0f} windows/s")
    print(f"whole judgements of {job.app:8} {jobs:8.0f} jobs/s, features included")
    print(f"{MODELS} models loaded and used   {megabytes:8.0f} MB at the process's peak")


if __name__ == "__main__":
    main()
