"""Seeded generators of input files, by the names that a list of workloads uses."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from lastlap.core.errors import FormatError
from lastlap.training.corpus.generators import pictures, sequences, tables

#: Each takes a binary file, a random generator, and its settings as keywords.
GENERATORS: dict[str, Callable[..., None]] = {
    "text": tables.text,
    "integers": tables.integers,
    "links": tables.links,
    "samples": tables.samples,
    "packing": tables.packing,
    "genome": sequences.genome,
    "reads": sequences.reads,
    "alignments": sequences.alignments,
    "proteins": sequences.proteins,
    "query": sequences.query,
    "family": sequences.family,
    "video": pictures.video,
    "image": pictures.image,
    "scene": pictures.scene,
}


def generate(name: str, path: Path, settings: Mapping[str, str | int | float]) -> None:
    """Writes one file. The generator is given those of the settings that it has a use for."""
    generator = GENERATORS[name]
    known = inspect.signature(generator).parameters
    keywords = {key: value for key, value in settings.items() if key in known}
    with path.open("wb") as file:
        try:
            generator(file, np.random.default_rng(int(settings.get("seed", 0))), **keywords)
        except (TypeError, ValueError, IndexError, ArithmeticError, MemoryError) as error:
            raise FormatError(f"the {name} generator cannot use its settings: {error}") from None
