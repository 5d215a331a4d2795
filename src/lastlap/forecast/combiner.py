"""The fitted model that corrects each likelihood's weight, and the odds of its alternatives.

It goes by a likelihood's kind, family and features, and by the others that it is pooled with. A
bundle lists what its combiner was fitted on, and anything newer is left as its source states it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from lastlap.core.errors import FormatError
from lastlap.forecast.bundle import Bundle, load_bundle, shipped_bundle_path
from lastlap.forecast.likelihood import MOST_ALTERNATIVES, Likelihood, total_time_likelihood
from lastlap.forecast.onnx_sessions import Session, refusing
from lastlap.forecast.trace import Singles

COMBINER = "combiner"
#: Version 1 has the default `FeatureLayout`, and version 2 any.
FEATURES_VERSION = 2
#: For each likelihood, the log of a factor for its weight, then one for each alternative's odds.
CORRECTIONS = 1 + MOST_ALTERNATIVES


class FeatureLayout(Struct, frozen=True):
    """What a combiner reads. The defaults are a stored format; `extended` finds what is newer."""

    kinds: tuple[str, ...] = (
        *("level", "gain", "shape", "extrapolated"),
        *("equation", "history", "phase"),
    )
    families: tuple[str, ...] = (
        *("other", "age", "clock", "read", "write", "read calls", "write calls"),
        *("faults", "memory", "offset", "progress"),
    )
    #: How many of a likelihood's own features.
    features: Annotated[int, Meta(ge=0, le=1000)] = 7

    def extended(self, seen: Sequence[Likelihood]) -> "FeatureLayout":
        return FeatureLayout(
            tuple(dict.fromkeys([*self.kinds, *(one.kind for one in seen)])),
            tuple(dict.fromkeys([*self.families, *(one.family for one in seen)])),
            max(self.features, *(len(one.features) for one in seen)),
        )

    def table(self, pools: Sequence[Sequence[Likelihood]]) -> Singles:
        """A row for each likelihood of each pool. None of it names an event or has a unit."""
        padding, numbers = (0.0,) * self.features, list[float]()
        for pooled in pools:
            kinds = [one.kind for one in pooled]
            # Beside earlier runs' work, the other sources mostly repeat what is known.
            beside = {
                kind: ("level" in kinds, math.log(kinds.count(kind)) / 2) for kind in {*kinds}
            }
            for one in pooled:
                numbers += (one.features + padding)[: self.features] + beside[one.kind]
        names = [(one.kind, one.family) for pooled in pools for one in pooled]
        places = {name: place for place, name in enumerate({*names})}
        one_hots = np.array([_one_hot(self, *name) for name in places])
        own = np.fromiter(numbers, np.float32).reshape(len(names), -1)
        table = np.concatenate([one_hots[[places[name] for name in names]], own], axis=1)
        table[np.isnan(table)] = 0
        return table.clip(-3, 3)


class CombinerPart(Struct, frozen=True, omit_defaults=True):
    """The bundle's description of its combiner."""

    file: str
    features_version: int
    #: The programs that it was fitted on, so that none of them is scored with it.
    apps: tuple[str, ...] = ()
    layout: FeatureLayout = FeatureLayout()


@dataclass(frozen=True)
class Combiner:
    """Linear for each kind, so a kind or a feature that it never saw is corrected by zero."""

    session: Session
    layout: FeatureLayout

    def corrections(self, pools: Sequence[Sequence[Likelihood]]) -> Singles:
        """A row for each likelihood of each pool, in order."""
        return np.asarray(self.session.run(None, {"features": self.layout.table(pools)})[0])


def combiner_of(bundle: Bundle) -> Combiner | None:
    """The bundle's combiner. It suits any hardware, so the shipped one stands in for none."""
    if COMBINER not in bundle.manifest.parts and bundle.path != shipped_bundle_path():
        bundle = load_bundle(shipped_bundle_path())
    part = bundle.part(COMBINER, CombinerPart)
    if part is None:
        return None
    if not 1 <= part.features_version <= FEATURES_VERSION:
        raise FormatError(f"bundle {bundle.path} has a combiner from another release of lastlap")
    combiner = Combiner(bundle.session(part.file), part.layout)
    # A model that does not match its layout must show while the old bundle can still be kept.
    with refusing(f"bundle {bundle.path}: {part.file} fails"):
        combiner.corrections([[total_time_likelihood("trial", 1.0, 2.0, 1.0)]])
    return combiner


@lru_cache(maxsize=256)
def _one_hot(layout: FeatureLayout, kind: str, family: str) -> Singles:
    families = [name == family != "other" for name in layout.families]
    return np.array([*(name == kind for name in layout.kinds), *families], dtype=np.float32)
