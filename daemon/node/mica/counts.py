"""The counts behind the metrics, which add up over bursts."""

from dataclasses import dataclass, field

from lastlap.core.mica import METRICS

BURST_INSTRUCTIONS = 500


@dataclass
class BurstCounts:
    """Each metric is its hits over its trials."""

    bursts: int = 0
    hits: dict[str, int] = field(default_factory=lambda: dict.fromkeys(METRICS, 0))
    trials: dict[str, int] = field(default_factory=lambda: dict.fromkeys(METRICS, 0))

    def count(self, metric: str, hit: int) -> None:
        self.hits[metric] += hit
        self.trials[metric] += 1

    def add(self, other: "BurstCounts") -> None:
        self.bursts += other.bursts
        for metric in METRICS:
            self.hits[metric] += other.hits[metric]
            self.trials[metric] += other.trials[metric]

    def metrics(self) -> dict[str, float]:
        return {m: round(self.hits[m] / self.trials[m], 5) for m in METRICS if self.trials[m]}
