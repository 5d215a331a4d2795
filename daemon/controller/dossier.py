"""Keeps what has been forecast for one job: the latest assessment, and samples of earlier ones."""

import msgspec
import numpy as np

from lastlap.core.forecasts import Activity, Testimony, Verdict
from lastlap.daemon.controller.claims import SourceSamples
from lastlap.daemon.controller.outlooks import Outlooks
from lastlap.forecast.posterior import Posterior

_Said = tuple[str, bool, str, float | None, float]
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(
    tuple[float, bytes, str, Activity, Verdict, str, list[_Said]]
).decode


class ForecastLog:
    """Packed, since every running job has one."""

    __slots__ = ("_latest", "claims", "forecasts", "outlooks")

    def __init__(self) -> None:
        self.claims = SourceSamples()
        self.outlooks = Outlooks()
        #: Whether the latest assessment gives a forecast.
        self.forecasts = False
        self._latest = b""

    def note(self, one: Posterior) -> None:
        self.claims.note(one)
        self.outlooks.note(one)
        self.forecasts = one.chances is not None
        chances = b"" if one.chances is None else one.chances.astype(np.float32).tobytes()
        said = [(s.source, s.answered, s.says, s.remaining_s, s.weight) for s in one.sources]
        fields = (one.age_s, chances, one.doubt, one.activity, one.last_phase, one.bundle, said)
        self._latest = _pack(fields)

    def latest(self) -> Posterior:
        """Without its claims."""
        age_s, chances, doubt, activity, last_phase, bundle, said = _unpack(self._latest)
        return Posterior(
            age_s=age_s,
            chances=np.frombuffer(chances, np.float32).astype(np.float64) if chances else None,
            doubt=doubt,
            activity=activity,
            last_phase=last_phase,
            bundle=bundle,
            sources=tuple(
                Testimony(source=name, answered=answered, says=says, remaining_s=left_s, weight=w)
                for name, answered, says, left_s, w in said
            ),
        )
