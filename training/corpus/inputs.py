"""Makes each case's input files once, in a cache, and lends them to a fresh folder for each run."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lastlap.core.errors import LastlapError
from lastlap.core.users import own_folder
from lastlap.training.corpus.generators import generate
from lastlap.training.corpus.workloads import WorkloadCase


def default_cache() -> Path:
    return own_folder("XDG_CACHE_HOME", ".cache") / "corpus"


def prepared(case: WorkloadCase, cache: Path) -> Path:
    """The folder of the case's inputs. It appears whole or not at all."""
    folder = cache.resolve() / f"{case.app}-{case.input}-{case.recipe}"
    if folder.is_dir():
        return folder
    with _scratch(cache) as scratch:
        draft = scratch / "inputs"
        draft.mkdir()
        for name, generator in case.workload.generate.items():
            generate(generator, draft / name, case.settings)
        for name, text in case.files.items():
            (draft / name).write_text(text, encoding="utf-8")
        if case.build:
            _build(case, draft, scratch / "build.log")
        _flush(draft)
        draft.rename(folder)
    return folder


@contextmanager
def run_folder(case: WorkloadCase, cache: Path) -> Iterator[Path]:
    """A folder that holds only the case's inputs, as hard links, and is removed afterwards."""
    inputs = prepared(case, cache)
    with _scratch(cache) as scratch:
        shutil.copytree(
            inputs, scratch, symlinks=True, copy_function=_link_and_read, dirs_exist_ok=True
        )
        yield scratch


def last_line(log: Path) -> str:
    """The last line of a log that says anything, which is usually why a program gave up."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4096))
        lines = file.read().decode(errors="replace").splitlines()
    said = [line.strip() for line in lines if any(c.isalnum() for c in line)]
    return said[-1][:200] if said else "it printed nothing"


@contextmanager
def _scratch(cache: Path) -> Iterator[Path]:
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=cache.resolve()) as name:
        yield Path(name)


def _build(case: WorkloadCase, folder: Path, log: Path) -> None:
    with log.open("wb") as output:
        status = subprocess.call(
            ["sh", "-ec", case.build],
            cwd=folder,
            env=os.environ | case.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    if status:
        raise LastlapError(f"its build step ended with status {status}: {last_line(log)}")


def _flush(folder: Path) -> None:
    """Keeps the kernel from writing new inputs back in the middle of the run that reads them."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _link_and_read(source: str, target: str) -> None:
    os.link(source, target)
    # Every run of an input should find it in memory, and not only the run that made it.
    if os.path.isfile(source):
        with open(source, "rb") as file:
            while file.read(1 << 20):
                pass
