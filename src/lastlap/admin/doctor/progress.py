"""Checks the site's readers, and names the reading of progress that could be turned on."""

from collections.abc import Iterator

from lastlap.core.checks import Check
from lastlap.core.config.node import NodeConfig
from lastlap.core.errors import LastlapError
from lastlap.progress.reader_files import load_readers


def checks(config: NodeConfig) -> Iterator[Check]:
    """Reading less is a site's choice, and so no fault."""
    if not config.reads_inputs:
        off = [f"node.{key}" for key in ("progress", "progress_inputs") if not getattr(config, key)]
        says = f"jobs' step counts are not read; to forecast from them, turn on {' and '.join(off)}"
        yield Check("progress", "ok", says)
        return
    try:
        readers = load_readers(config.progress_readers)
    except LastlapError as error:
        fix = "fix the reader, and try it with `lastlap read-log --readers DIR LOG`"
        yield Check("progress", "fail", str(error), fix)
    else:
        yield Check("progress", "ok", f"output and inputs are read, with {len(readers)} readers")
