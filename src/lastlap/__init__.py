"""Forecasts how long cluster jobs still need, and lets the scheduler act on it."""

__version__ = "0.1.0"


def report_progress(done: float, total: float) -> bool:
    """Tells lastlap, from inside a job, that `done` of its `total` units of work are done.

    False if the numbers give no share, or the report could not be left. It needs no daemon.
    """
    from lastlap.core.report_files import write_report

    if not 0 <= done <= total < 1e18 or total == 0:
        return False
    try:
        write_report(done, total)
    except OSError:
        return False
    return True


def report_checkpoint() -> bool:
    """Tells lastlap, from inside a job, that it has just completed a checkpoint.

    False if the report could not be left. It needs no daemon.
    """
    from lastlap.core.report_files import write_checkpoint_report

    try:
        write_checkpoint_report()
    except OSError:
        return False
    return True
