"""PBS's postqueuejob hook: tags each job, and keeps urgent jobs off the ones that lastlap shields.

It runs inside pbs_server, on whatever Python that has, so it uses the standard library alone, reads
one small local file and calls nothing. A job is accepted whatever goes wrong.
"""

import os
import re
import stat
import time
import zlib

import pbs

MOST_BYTES = 1 << 18
ENTRY = r"(?:queue=[\w.-]+|Resource_List\.lastlap_tag=\w+)"
INSTANT = "([0-9]{1,11})"
TARGETS = re.compile(rf"lastlap-targets 1 {INSTANT} {INSTANT}\n(.*)\n(NONE|{ENTRY}(?:,{ENTRY})*)\n")


def read_targets(folder):
    # Opening a pipe would block, and the whole server with it.
    handle = os.open(os.path.join(folder, "targets"), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        regular = stat.S_ISREG(os.fstat(handle).st_mode)
        return os.read(handle, MOST_BYTES).decode("ascii") if regular else ""
    finally:
        os.close(handle)


def prepare(job):
    # The event also comes for every job when the server restarts.
    resources = job.Resource_List
    number = re.match(r"([0-9]+)(?:\[([0-9]+)\])?", str(job.id))
    if resources["lastlap_tag"] is None:
        resources["lastlap_tag"] = "j" + "_".join(filter(None, number.groups()))
    # A list on an array could never be taken back from its subjobs.
    if "[" in str(job.id) or job.stime is not None:
        return
    if any(
        resources[name] is not None for name in ("preempt_targets", "lastlap_hold", "min_walltime")
    ):
        return
    match = TARGETS.fullmatch(read_targets(str(pbs.server().resources_available["lastlap_folder"])))
    if match and time.time() < int(match.group(1)) and str(job.queue) in match.group(3).split():
        until, targets = match.group(2), match.group(4)
        # The marker comes first: a list without one would never expire.
        resources["lastlap_hold"] = f"v1:spare:{until}:{zlib.crc32(targets.encode())}"
        resources["preempt_targets"] = targets


try:
    prepare(pbs.event().job)
except FileNotFoundError:
    pass  # No job is shielded.
except BaseException as error:  # The hook's alarm arrives as KeyboardInterrupt.
    pbs.logmsg(pbs.EVENT_DEBUG, f"lastlap: the job is left as it is: {error!r}")
pbs.event().accept()
