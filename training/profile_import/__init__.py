"""Turns measurements made with other tools into profiles."""

from pathlib import Path

from lastlap.core.errors import FormatError
from lastlap.core.text_files import read_text
from lastlap.training.profile_import.perf_counts import Hybrid, perf_samples
from lastlap.training.profile_import.perf_lines import is_perf, perf_counts
from lastlap.training.profile_import.samples import Samples
from lastlap.training.profile_import.tables import table_samples

MAX_IMPORT_BYTES = 64 << 20


def read_samples(
    path: Path, *, period_s: float | None = None, hybrid: Hybrid | None = None
) -> Samples:
    """Reads `perf stat -I` output or a table of counters, whichever the file holds."""
    text = read_text(path, MAX_IMPORT_BYTES)
    try:
        if not text.strip():
            raise FormatError("it is empty")
        if text.lstrip().startswith("# lastlap-profile"):
            raise FormatError("it is a profile already")
        if is_perf(text):
            return perf_samples(perf_counts(text), hybrid)
        return table_samples(text, period_s)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
