"""Takes everything that one job states and prints, and answers with the four layers' beliefs."""

from collections.abc import Hashable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lastlap.core.beliefs import Belief
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.core.run_numbers import RunNumbers
from lastlap.progress.continued import continued
from lastlap.progress.decks import INPUT_CHARS, Decks, Fetch
from lastlap.progress.epochs import epoch_channels
from lastlap.progress.figures import ShareFigures
from lastlap.progress.learning import learned
from lastlap.progress.lines import LineCutter
from lastlap.progress.named import guess, named_total, with_early_stop
from lastlap.progress.patterns import PatternSearcher
from lastlap.progress.reader_files import LogReader
from lastlap.progress.recognised import RecognisedLogs
from lastlap.progress.recorder import NumberRecorder
from lastlap.progress.reported import last_reported, reported
from lastlap.progress.shares import RevisionTracker

#: With more output files than this, the one that has been quiet for longest is forgotten.
MAX_OUTPUTS = 16
#: Files, in a job's life, whose head is read line by line.
MAX_HEADS = 32
_COMMAND_CHARS = 4096


class Beliefs(Struct, frozen=True):
    """The belief to act on, and each layer's own."""

    best: Belief | None = None
    reported: Belief | None = None
    reader: Belief | None = None
    learned: Belief | None = None
    guessed: Belief | None = None


def choose(*beliefs: Belief | None) -> Belief | None:
    """The first that answers, given in the layers' order. A layer can be left out."""
    answers = [belief for belief in beliefs if belief]
    if not answers:
        return None
    latest_s = max(belief.moved_s for belief in answers)
    for best in answers:
        # A count that ended in the first half of the job so far was only an earlier program's.
        over = (best.share >= 1 or best.cap) and 2 * best.moved_s < latest_s
        if best.layer == "reported" or not over:
            break
    for other in answers:
        if other is best or other.total != best.total or best.layer == "reported":
            continue
        if other.layer == "learned":
            # Earlier runs show whether this total is reached, and what follows the last step.
            best = replace(best, cap=other.cap, reached=other.reached, after_s=other.after_s)
        elif best.layer == "learned" and other.done % 1 and abs(other.done - best.done) < 1:
            # A bar tells how far into the epoch the job is.
            best = replace(best, share=other.share, done=other.done)
    return best


class JobProgress:
    """One job. Ages are seconds since it began, and never fall. Not for two threads at once."""

    def __init__(
        self,
        readers: Sequence[LogReader] = (),
        patterns: Sequence[str] = (),
        key: bytes = b"",
        fetch: Fetch | None = None,
    ) -> None:
        #: What earlier runs taught. It may be set at any time.
        self.learned_pairs = LearnedPairs()
        #: The channels that count its epochs, as of the latest beliefs.
        self.epochs: dict[str, float | None] = {}
        self._searcher = PatternSearcher()
        self._decks = Decks(fetch, self._searcher)
        self._recognised = RecognisedLogs(readers, self._decks, self._searcher)
        self._recorder = NumberRecorder(key)
        self._figures = ShareFigures(patterns, self._searcher)
        self._outputs: dict[Hashable, LineCutter] = {}
        self._heads = 0
        self._reported: Belief | None = None
        self._trackers = [RevisionTracker() for _ in Beliefs.__struct_fields__]

    @property
    def programs(self) -> list[str]:
        """The names of the readers that have recognised a log."""
        return self._recognised.programs

    @property
    def allows_guesses(self) -> bool:
        return self._recognised.allows_guesses

    @property
    def slow_patterns(self) -> list[str]:
        """The patterns that were turned off for this job."""
        return self._searcher.turned_off

    def feed_arguments(self, arguments: Sequence[str], age_s: float) -> None:
        """One command, with the program first. Of two numbers for one option, the first stays."""
        self._decks.add_command(" ".join(arguments[:256])[:_COMMAND_CHARS])
        self._recorder.arguments(arguments, age_s)

    def feed_input(self, name: str, text: str, age_s: float) -> None:
        """A small text file, by the name that the job uses for it, or `STDIN`."""
        if self._decks.add_input(name, text[:INPUT_CHARS]):
            self._recorder.input(name, text[:INPUT_CHARS], age_s)

    def feed_output(
        self,
        file: Hashable,
        text: str,
        age_s: float,
        skipped: int = 0,
        rewritten: bool = False,
    ) -> None:
        """The next text of a file, after `skipped` bytes that were not read.

        `rewritten` text begins at the file's start again.
        """
        lines = self._outputs.pop(file, None)
        if lines is None:
            self._heads += 1
            lines = LineCutter(head=self._heads <= MAX_HEADS)
        self._outputs[file] = lines
        if len(self._outputs) > MAX_OUTPUTS:
            quietest = next(iter(self._outputs))
            del self._outputs[quietest]
            self._recognised.forget(quietest)
            self._recorder.forget(quietest)
        batch = lines.cut(text, bool(skipped), rewritten)
        self._reported = last_reported(batch.lines) or self._reported
        self._recognised.feed(file, batch, age_s)
        fewer = batch.to_take_apart()
        self._recorder.output(file, fewer, age_s)
        if not rewritten:
            self._recorder.frames(file, text, skipped, age_s)
        self._figures.feed(file, fewer, age_s)

    def feed_names(self, names: Sequence[str], age_s: float) -> None:
        """Files and folders that the job has made since the last call."""
        self._recorder.names(names, age_s)

    def report(self, done: float, total: float) -> bool:
        """The job's own word, by another way than its output. False if it is no share."""
        belief = reported(done, total)
        self._reported = belief or self._reported
        return belief is not None

    def numbers(self) -> RunNumbers:
        return self._recorder.numbers()

    def beliefs(self, age_s: float) -> Beliefs:
        """Call it after each look's feeding. It may ask for decks."""
        expected = (evidence.pair.counter for evidence in self.learned_pairs.pairs)
        numbers, reader = continued(self._recorder.numbers(expected)), self._recognised.belief()
        self.epochs = epoch_channels(numbers, age_s)
        raw = (
            self._reported,
            reader,
            learned(numbers, self.learned_pairs, age_s, reader),
            with_early_stop(self._guessed(numbers, age_s), numbers, age_s),
        )
        overall, *own = self._trackers
        layers = [each.follow(belief, age_s) for each, belief in zip(own, raw, strict=True)]
        best = choose(*(layers if self.allows_guesses else layers[:-1]))
        return Beliefs(overall.follow(best, age_s), *layers)

    def _guessed(self, numbers: RunNumbers, age_s: float) -> Belief | None:
        def passes(unit: str) -> float | None:
            stated = named_total(numbers, unit, age_s)
            return stated.value if stated else None

        figure, due_s = self._figures.believed(passes, age_s) or (None, 0.0)
        if figure and figure.share < 1:
            named = guess(numbers, age_s) if age_s > due_s else None
            return named if named and named.moved_s > due_s and _goes_on(named, figure) else figure
        # A full bar may have been the loading of the input.
        named = guess(numbers, age_s)
        if figure and named and (named.cap or named.share > 0.9):
            return figure
        if figure and named and figure.total in (named.total, named.done):
            return figure
        return named or figure


def _goes_on(named: Belief, figure: Belief) -> bool:
    """A figure also pauses for a solver, whose count has a cap, and for an evaluation's steps."""
    return not named.cap and (named.total != figure.total or named.done > figure.done)
