"""Calls PBS's commands, and tells a failure from an empty answer."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from lastlap.core.errors import FormatError, LastlapError, UnreachableError
from lastlap.plugin.pbs import formats, sched_files
from lastlap.plugin.pbs.fields import array_of, is_true
from lastlap.plugin.pbs.formats import JOB_ID, Listing, Record
from lastlap.plugin.pbs.site import PbsSite, read_reservations, stopped_queues
from lastlap.plugin.pbs.streaming import JobStream
from lastlap.plugin.scheduler import RejectedError
from lastlap.plugin.subprocesses import Subprocesses

# An exit status is PBS's error number modulo 256.
_NO_SUCH_JOB = (35, 153)
#: The server refused before it stored anything: a hook, a lack of rights, a bad value or state.
_REFUSALS = (*_NO_SUCH_JOB, 2, 32, 76, 154, 155, 156, 159, 166, 167, 168, 170, 187)
_IDS_A_CALL = 500


def pbs_programs(timeout_s: float, environment: Mapping[str, str]) -> Subprocesses:
    """A service has no login shell to put PBS on its PATH, so `pbs.conf` is asked as well."""
    home = environment.get("PBS_EXEC")
    with contextlib.suppress(OSError):
        text = os.fsdecode(Path(environment.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_bytes())
        match = re.search(r"""^\s*PBS_EXEC=["']?(/[^"'\s]*)""", text, re.MULTILINE)
        home = home or (match[1] if match else None)
    path = environment.get("PATH", os.defpath) + (f":{home}/bin" if home else "")
    return Subprocesses(timeout_s, {**environment, "PATH": path, "TZ": "UTC"})


class PbsCommands:
    """One PBS server, as its client commands show it."""

    def __init__(self, programs: Subprocesses) -> None:
        self._programs = programs

    def queue(self, known: Mapping[str, int] | None = None) -> Listing:
        """Every job that has not finished, with each subjob on its own. See `JobStream`."""
        return self._jobs("-t", known)

    def job(self, job_id: str) -> Listing:
        return self._jobs(job_id)

    def finished(self, job_ids: Sequence[str]) -> Iterator[Listing]:
        """What the job history holds on these. The whole of it may go back weeks."""
        # One subjob of a large array costs as much to fetch as all of them.
        job_ids = list(dict.fromkeys(map(array_of, job_ids)))
        for at in range(0, len(job_ids), _IDS_A_CALL):
            # As text: asked for several jobs in JSON, qstat prints the first alone and exits 0.
            # Without -E it makes a connection for each.
            command = ("qstat", "-f", "-w", "-x", "-t", "-E", *job_ids[at : at + _IDS_A_CALL])
            yield self._listing(command, may_be_gone=True)

    def finished_since(self, since: float) -> list[str]:
        moment = time.strftime("%Y%m%d%H%M.%S", time.gmtime(since))
        words = self._programs.output("qselect", "-H", "-T", f"-tm.ge.{moment}").split()
        return list(filter(JOB_ID.fullmatch, words))

    def server(self) -> Record:
        text = self._programs.output("qstat", "-B", "-f", "-F", "json")
        return next(iter(formats.read_section(text, "Server").values()))

    def site(self) -> PbsSite:
        site = PbsSite()
        try:
            # If the server is not answering, one time-out is enough.
            self._read_cluster(site)
        except (LastlapError, ValueError) as error:
            return PbsSite(gaps=[f"the server's settings, queues and nodes ({error})"])
        steps: dict[str, Callable[[PbsSite], None]] = {
            "the reservations": self._read_reservations,
            "the dedicated time": self._read_schedulers,
        }
        for what, read in steps.items():
            try:
                read(site)
            except (LastlapError, ValueError) as error:
                site.gaps.append(f"{what} ({error})")
        return site

    def alter(self, job_id: str, resources: Mapping[str, str], comment: str | None) -> None:
        """One request, so that a crash cannot part a change from its marker. Empty values unset."""
        arguments = [word for pair in resources.items() for word in ("-l", "=".join(pair))]
        if comment is not None:
            # qalter knows no escapes, only the two kinds of quotes.
            quote = "'" if '"' in comment and "'" not in comment else '"'
            arguments += ["-W", "comment=" + quote + comment.replace(quote, "'") + quote]
        reply = self._programs.run("qalter", *arguments, job_id)
        if reply.status in _REFUSALS:
            raise RejectedError(reply.complaint)
        # With pbs_mom out of reach the server keeps and shows a value that is not in force.
        if reply.status:
            raise UnreachableError(reply.complaint)

    def ask_for_cycle(self) -> None:
        """Switching scheduling on starts a cycle, so that is done only where it is on already."""
        for name, scheduler in self._schedulers().items():
            if not is_true(scheduler.get("scheduling")):
                continue
            if name != "default":
                self._programs.output("qmgr", "-c", f"set sched {name} scheduling=true")
            elif is_true(self.server().get("scheduling")):
                self._programs.output("qmgr", "-c", "set server scheduling=true")

    def _jobs(self, which: str, known: Mapping[str, int] | None = None) -> Listing:
        """JSON first; text when that fails in whole or in part, if it does better."""
        listings, errors = [], []
        for form in (("-F", "json"), ("-w",)):
            try:
                listings.append(self._listing(("qstat", "-f", *form, which), known))
            except FormatError as error:
                errors.append(error)
            if listings and not listings[-1].unreadable:
                break
        if not listings:
            raise errors[0]
        return max(listings, key=lambda listing: len(listing.records))

    def _listing(
        self,
        command: Sequence[str],
        known: Mapping[str, int] | None = None,
        may_be_gone: bool = False,
    ) -> Listing:
        """A dead server prints just what an empty one does; only the status and stderr differ."""
        stream = JobStream(known)
        reply = self._programs.stream(stream.feed, *command)
        complaints = [line for line in reply.err.splitlines() if line.startswith("qstat:")]
        if reply.status == 2:
            raise FormatError(reply.complaint)
        if reply.status not in (0, *_NO_SUCH_JOB) or "cannot connect" in reply.err:
            raise UnreachableError(reply.complaint)
        listing = stream.finish()
        if (reply.status or complaints) and not may_be_gone:
            if not listing.records:
                raise (RejectedError if reply.status else UnreachableError)(reply.complaint)
            listing.unreadable += max(len(complaints), 1)
        return listing

    def _read_cluster(self, site: PbsSite) -> None:
        site.server = self.server()
        queues = self._programs.output("qstat", "-Q", "-f", "-F", "json")
        site.queues = formats.read_section(queues, "Queue")
        site.stopped = stopped_queues(site.queues)
        vnodes = self._programs.output("pbsnodes", "-a", "-v", "-F", "json")
        site.vnodes = formats.read_section(vnodes, "nodes")
        # A value that makes no sense must fail here, where it is only a gap.
        site.nodes, site.partitions(), site.late_s(), site.plan_error_s()

    def _read_reservations(self, site: PbsSite) -> None:
        reply = self._programs.run("pbs_rstat", "-f")
        if reply.status or "pbs_rstat:" in reply.err:
            raise UnreachableError(reply.complaint)
        listing = formats.read_text(reply.out, "Resv ID:")
        if listing.unreadable:
            raise FormatError("one is listed twice")
        site.reservations += read_reservations(listing.records.items(), site)
        site.reserved_queues = frozenset(each.name for each in site.reservations)

    def _read_schedulers(self, site: PbsSite) -> None:
        schedulers = self._schedulers()
        # A priority that makes no sense must fail here, where it is only a gap.
        PbsSite(queues=site.queues, schedulers=schedulers).express()
        site.schedulers = schedulers
        for name, scheduler in site.schedulers.items():
            if "sched_priv" not in scheduler:
                raise FormatError(f"scheduler {name} shows no sched_priv")
            folder = Path(scheduler["sched_priv"])
            if name == "default":
                with contextlib.suppress(LastlapError):
                    site.policy = sched_files.read_policy(folder / "sched_config")
            site.reservations += sched_files.read_dedicated_time(folder / "dedicated_time")

    def _schedulers(self) -> dict[str, Record]:
        text = self._programs.output("qmgr", "-c", "list sched")
        schedulers = formats.read_text(text, "Sched ").records
        if not schedulers:
            raise FormatError("qmgr lists no scheduler")
        return schedulers
