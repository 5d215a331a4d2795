"""The table of sources. Forecasts, trust, training and the commands all go by it."""

from collections.abc import Callable
from typing import NamedTuple

from lastlap.forecast.evidence import Abstention
from lastlap.forecast.likelihood import Answer
from lastlap.forecast.sources import equation, history, lastphase, pace, progress
from lastlap.forecast.sources.inputs import SourceInputs

#: What each source made of a job, by the source's name.
SourceAnswers = dict[str, Answer | Abstention]


class Source(NamedTuple):
    """A source, and how it is treated."""

    answer: Callable[[SourceInputs], Answer | Abstention]
    #: The share of the combiner's training examples that it is taken out of.
    dropout: float = 0.25
    #: A cluster has it off unless the site turns it on, and so has the benchmark.
    opt_in: bool = False
    #: Forecasts mostly rest on it, so its reason for abstaining is the reason for having none.
    primary: bool = False
    #: It reads the job's printed progress, which is no sign of work once the source is distrusted.
    printed: bool = False


#: In the order that `explain` shows them. The database keeps scores under these names.
SOURCES: dict[str, Source] = {
    lastphase.NAME: Source(lastphase.answer),
    equation.NAME: Source(equation.answer),
    pace.NAME: Source(pace.answer, dropout=0.1, primary=True),
    history.NAME: Source(history.answer),
    progress.NAME: Source(progress.answer, dropout=0.5, opt_in=True, printed=True),
}


def opt_in_sources() -> frozenset[str]:
    return frozenset(name for name, source in SOURCES.items() if source.opt_in)
