"""Made-up runs that count steps, recorded as a node would read them."""

import numpy as np

from lastlap.core import channels as ch
from lastlap.core.beliefs import LayerBeliefs, ProgressHistory
from lastlap.core.profiles import Profile
from lastlap.forecast.trace import Trace
from lastlap.progress.history import note_change
from tests.progress.looks import job_with


def stepping(
    steps,
    step_s=1.0,
    *,
    command="sim --steps {total}",
    header="",
    line="step {done}",
    total=None,
    start_up_s=0.0,
    after_s=0.0,
    flush_every=1,
    looks=200,
    **fields,
):
    """`step_s` may be a list, of each step's time. No counter tells one run from another."""
    ends_s = start_up_s + np.cumsum(np.broadcast_to(step_s, steps))
    length_s, total = float(ends_s[-1]) + after_s, total or steps
    ages_s = np.linspace(0, length_s, looks + 1)
    job, changes, shown = job_with(command=command.format(total=total)), [], 0
    job.feed_output("log", header.format(total=total), 0.0)
    for age_s in ages_s[1:].tolist():
        done = int(ends_s.searchsorted(age_s, side="right"))
        done -= done % flush_every * (done < steps)
        lines = (line.format(done=k + 1, total=total) + "\n" for k in range(shown, done))
        job.feed_output("log", "".join(lines), age_s)
        now, shown = job.beliefs(age_s), done
        layers = (now.reported, now.reader, now.guessed, job.allows_guesses)
        note_change(changes, LayerBeliefs(age_s, *layers))
    values = np.column_stack([1000 * ages_s, 200 * ages_s, np.full(len(ages_s), 5e7)])
    trace = Trace((ch.TASK_CLOCK, ch.WRITE_BYTES, ch.RSS_BYTES), ages_s, values)
    return Profile(
        duration_s=length_s,
        period_s=length_s / looks,
        series=(trace.series("job"),),
        progress=ProgressHistory(job.numbers(), tuple(changes)),
        **{"app": "sim", "input": str(steps)} | fields,
    )
