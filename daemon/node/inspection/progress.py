"""Follows one job's progress, reading no more than its site and its owner allow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from lastlap.core.beliefs import Belief, LayerBeliefs, ProgressHistory, UnreadBy
from lastlap.core.config.node import NodeConfig
from lastlap.core.keyed_hash import blake2b
from lastlap.core.learned_pairs import LearnedPairs
from lastlap.daemon.node.inspection.files import Files
from lastlap.daemon.node.inspection.output_text import OutputText
from lastlap.daemon.node.inspection.owner_view import OwnerView
from lastlap.daemon.node.inspection.reports import Reports
from lastlap.daemon.node.inspection.statements import Statements
from lastlap.daemon.node.procfs.proc import Stat
from lastlap.progress.history import note_change
from lastlap.progress.job import JobProgress
from lastlap.progress.learning import learn_from_run
from lastlap.progress.lines import PIECE_CHARS
from lastlap.progress.reader_files import LogReader, load_readers
from lastlap.progress.reported import MARK, last_reported, reports_checkpoint

#: What `node.progress` alone allows to be read of the end of a file.
TAIL_BYTES = 2048
#: For `record` and `run`, whose hashes stay with the job's owner and must match between runs.
FIXED_KEY = b""
#: Past this age new output may wait a little: longer than a window, so that each has one look.
YOUNG_S = 30.0
_OLD_PERIOD_S = 2.0
#: A job may be silent for this long before buffering is suspected.
_START_UP_S = 5.0


@dataclass(frozen=True)
class ProgressSetup:
    """What all the jobs of a node are read with."""

    readers: tuple[LogReader, ...]
    key: bytes
    keeps_history: bool = False

    @staticmethod
    def of(config: NodeConfig, key: bytes = FIXED_KEY, history: bool = False) -> "ProgressSetup":
        readers = load_readers(config.progress_readers) if config.reads_inputs else ()
        return ProgressSetup(readers, key, history)

    @property
    def key_id(self) -> int:
        """Tells the pairs learned under this key from those of an earlier one."""
        return int.from_bytes(blake2b(self.key, digest_size=4, person=b"key id").digest())


class ProgressResult(NamedTuple):
    """What is known of a job's progress. The last two come with the last look."""

    belief: Belief | None = None
    buffered: bool = False
    #: Whether learned pairs would be of use.
    learns: bool = False
    unread_by: UnreadBy = ""
    pairs: LearnedPairs | None = None
    history: ProgressHistory | None = None


class ProgressInspection:
    """It runs on the owner's thread. Any thread may set `known_pairs`."""

    def __init__(
        self, files: Files, uid: int, config: NodeConfig, setup: ProgressSetup, began: float
    ) -> None:
        self.result = ProgressResult(unread_by="" if config.progress else "site")
        self.known_pairs = LearnedPairs()
        #: The job's age at the checkpoint that it reported just before the latest look, if any.
        self.checkpoint_s: float | None = None
        self._began, self._reads_output = began, config.progress
        self._reports = Reports(uid)
        self._statements = Statements(files, began) if config.reads_inputs else None
        tail_bytes = None if config.reads_inputs else TAIL_BYTES if config.progress else PIECE_CHARS
        self._output: OutputText | None = OutputText(files, began, tail_bytes)
        fetch = self._statements.fetch if self._statements else None
        self._job = JobProgress(setup.readers, config.progress_patterns, setup.key, fetch)
        self._changes: list[LayerBeliefs] | None = [] if setup.keeps_history else None
        self._looked_s = -math.inf

    @property
    def epochs(self) -> dict[str, float | None]:
        """Without `progress_inputs`, only a share may leave the node."""
        return self._job.epochs if self._statements else {}

    def is_eager(self, has_written: bool) -> bool:
        """Whether a young job may have news that is worth a look of its own."""
        belief = self.result.belief
        reports = belief is not None and belief.layer == "reported"
        return self._looked_s < YOUNG_S and (reports or (has_written and self._reads_output))

    def opt_out(self) -> None:
        """Forgets all that was read. Only the owner's own calls count from now on."""
        if self._output:
            self._output, self._statements, self._reads_output = None, None, False
            self._job, self._changes = JobProgress(), None
            self.result = ProgressResult(unread_by="owner")

    def see_process(
        self, process: OwnerView, stat: Stat, arguments: Sequence[str], is_program: bool
    ) -> None:
        self._reports.see_process(process, stat)
        if self._statements:
            self._statements.see_process(process, arguments, is_program)

    def look(self, living: Mapping[int, Stat], age_s: float, last: bool) -> None:
        self.checkpoint_s = None
        if not last and age_s > YOUNG_S and age_s < self._looked_s + _OLD_PERIOD_S:
            return
        job, since_s = self._job, max(self._looked_s, 0.0)
        self._looked_s, job.learned_pairs = age_s, self.known_pairs
        if self._statements:
            self._statements.feed(job, living, age_s)
        written_s = self._feed_output(age_s, last)
        if (report := self._reports.new(living)) and job.report(report.done, report.total):
            written_s = report.written - self._began
        if age_s > YOUNG_S and not since_s:
            # The daemon has found an old job, and nothing dates the lines that it had printed.
            self.checkpoint_s = None
        if checkpointed := self._reports.checkpointed():
            self.checkpoint_s = checkpointed - self._began
        if self.checkpoint_s is not None:
            # A file's time is by a clock that may be another host's, or have been set.
            self.checkpoint_s = min(max(self.checkpoint_s, since_s), age_s)
        beliefs = job.beliefs(age_s)
        belief = self._dated(beliefs.best, since_s, written_s, age_s)
        if belief and belief.layer != "reported" and not self._statements:
            # Such a site has agreed to the share leaving the node, but to no stated number.
            belief = replace(belief, done=100 * belief.share, total=100.0, unit="percent")
        hidden, learns = self._is_hidden(belief, age_s), bool(self._statements)
        self.result = ProgressResult(belief, hidden, learns, self.result.unread_by)
        if self._changes is not None:
            layers = (beliefs.reported, beliefs.reader, beliefs.guessed, job.allows_guesses)
            note_change(self._changes, LayerBeliefs(age_s, *layers))
        if last and self._changes is not None:
            history = ProgressHistory(job.numbers(), tuple(self._changes))
            self.result = self.result._replace(history=history)
        elif last and self._statements:
            capped = beliefs.reader is not None and beliefs.reader.cap
            pairs = learn_from_run(job.numbers(), age_s, job.learned_pairs, capped=capped)
            self.result = self.result._replace(pairs=pairs)

    def _feed_output(self, age_s: float, last: bool) -> float | None:
        """Returns the age at which the newest of the text was written."""
        if self._output is None:
            return None
        written_s = []
        pieces = self._output.pieces(age_s, streams_only=not self._reads_output)
        for piece in chain(pieces, self._output.last_ends() if last else ()):
            if self._reads_output:
                self._job.feed_output(
                    piece.inode, piece.text, age_s, piece.skipped, piece.rewritten
                )
            elif MARK in piece.text and (line := last_reported(piece.text.split("\n")[:-1])):
                self._job.report(line.done, line.total)
            if reports_checkpoint(piece.text):
                self.checkpoint_s = piece.written_s
            written_s.append(piece.written_s)
        return max(written_s, default=None)

    def _dated(
        self, belief: Belief | None, since_s: float, written_s: float | None, age_s: float
    ) -> Belief | None:
        """Looks may be 30 s apart, and a file's time tells when in between the count moved."""
        before = self.result.belief
        if belief and before and (belief.revision, belief.share) == (before.revision, before.share):
            return replace(belief, moved_s=before.moved_s)
        if belief and written_s is not None and since_s < written_s < age_s:
            return replace(belief, moved_s=round(written_s, 4))
        return belief

    def _is_hidden(self, belief: Belief | None, age_s: float) -> bool:
        overdue = belief is None or (belief.share < 1 and belief.moved_s < 0.8 * age_s)
        if not (self._output and self._reads_output and overdue and age_s > _START_UP_S):
            return False
        return self._output.seems_buffered(age_s)
