"""CPU time of one hook cycle over a large PBS queue, beyond PBS's own reply.

The listings are made up from captured ones. Every reply comes through a real pipe and is parsed by
the real adapter. The time of the fakes for PBS and the controller is left out. All four
features are set to act.
"""

import json
import os
import resource
import tempfile
import time
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import median

from benchmarks.hook import BEGAN, CYCLE_S, LIMIT_S, SETTINGS, Timed
from lastlap.cli.services.process import collect_garbage_rarely
from lastlap.plugin.hook.cycle import Hook
from lastlap.plugin.pbs.adapter import Pbs
from lastlap.plugin.pbs.formats import read_section
from lastlap.plugin.subprocesses import Reply, Subprocesses
from tests.plugin.pbs.fake import FakePbs, ctime, nested, read_jobs, stored
from tests.plugin.pbs.test_listings import captured
from tests.plugin.stage import configured

#: Jobs that end in each cycle. As many start, and as many are submitted.
TURNOVER = 100
#: By qstat's version: its indentation, what follows a key, and what it wrongly leaves unquoted.
DIALECTS = {"head": ("\t", ":\t", ()), "23.06.06": ("    ", ":", ("nan", "00.5"))}
#: Dialect, and jobs of each kind.
CASES = (("head", 5000), ("head", 50_000), ("23.06.06", 50_000))


def sample(name):
    """A captured job with its environment."""
    ((job_id, record),) = read_jobs(captured(name)).records.items()
    environment = json.loads(captured(name))["Jobs"][job_id]["Variable_List"]
    unwanted = ("depend", "estimated", "topjob")
    record = {key: value for key, value in record.items() if not key.startswith(unwanted)}
    return record | {f"Variable_List.{name}": value for name, value in environment.items()}


def duration(seconds):
    return stored("walltime", str(seconds))


def written(dialect, depth, key, value):
    """One member of an object, as that qstat prints it."""
    if not isinstance(value, dict):
        return _line(dialect, depth, key, value)
    indent, colon, _ = DIALECTS[dialect]
    members = ",".join([written(dialect, depth + 1, *member) for member in value.items()])
    return f'\n{indent * depth}"{key}"{colon}{{{members}\n{indent * depth}}}'


@lru_cache(maxsize=1 << 12)
def _line(dialect, depth, key, value):
    indent, colon, bare = DIALECTS[dialect]
    if not (str(value).isdecimal() or value in bare):
        value = json.dumps(value, ensure_ascii=False)
    return f'\n{indent * depth}"{key}"{colon}{value}'


class Busy(FakePbs):
    """As many running jobs as waiting ones, five to a node, evenly spread through 12 hours.

    Every running job's usage and every waiting job's comment and eligible time change each cycle.
    """

    def __init__(self, folder, dialect, running):
        super().__init__(folder, lambda: self.now)
        self.now, self.cpu_s = BEGAN, 0.0
        self.dialect, self.running = dialect, running
        self.pipe, self.reply = Subprocesses(600, os.environ), folder / "reply"
        self.listed_bytes = 0
        self.samples = {"R": sample("running.json"), "Q": sample("queued_top_job.json")}
        (self.node,) = read_section(captured("pbsnodes_av.json"), "nodes").values()
        #: By number, the jobs that are in the queue. The first of them run.
        self.queue = range(2 * running)
        #: By number: when it started, if that was after `BEGAN`.
        self.started = {}

    def advance(self):
        self.now += CYCLE_S
        for i in self.queue[:TURNOVER]:
            self.finish(f"{i}.pbs1")
        starting = self.queue[self.running :][:TURNOVER]
        self.started |= dict.fromkeys(starting, self.now)
        for i in starting:
            if job := self.jobs.get(f"{i}.pbs1"):
                ours = {key: job[key] for key in job if key.startswith("Resource_List.")}
                self.jobs[f"{i}.pbs1"] = self._running(i) | ours
        self.queue = range(self.queue.start + TURNOVER, self.queue.stop + TURNOVER)

    def run(self, program, *arguments):
        began = time.process_time()
        if program == "pbsnodes":
            self._write("nodes", self._nodes())
            reply = Reply(program, 0, "", "")
        else:
            reply = super().run(program, *arguments)
            self.reply.write_bytes(os.fsencode(reply.out))
        self.cpu_s += time.process_time() - began
        return replace(reply, out=self.pipe.output("cat", str(self.reply)))

    def stream(self, take, program, *arguments):
        if (program, *arguments) != ("qstat", "-f", "-F", "json", "-t"):
            return super().stream(take, program, *arguments)
        began = time.process_time()
        self._write("Jobs", self._jobs())
        self.cpu_s += time.process_time() - began
        return self.pipe.stream(take, "cat", str(self.reply))

    def find(self, job_id, history=False):
        """Only the jobs that are asked for by id are kept."""
        if job_id not in self.jobs:
            self.jobs[job_id] = self._job(int(job_id.partition(".")[0]))
        return super().find(job_id, history)

    def schedule(self):
        pass

    def _write(self, section, records):
        indent, colon, _ = DIALECTS[self.dialect]
        head = {"timestamp": self.now, "pbs_version": "23.06.06", "pbs_server": "pbs1"}
        with self.reply.open("w", errors="surrogateescape") as file:
            file.write("{" + "".join(written(self.dialect, 1, *m) + "," for m in head.items()))
            file.write(f'\n{indent}"{section}"{colon}{{')
            for n, (name, record) in enumerate(records):
                file.write("," * bool(n) + written(self.dialect, 2, name, nested(record)))
            file.write(f"\n{indent}}}\n}}\n")
            self.listed_bytes = max(self.listed_bytes, file.tell())

    def _nodes(self):
        for n in range(self.running // 5):
            available = {"ncpus": 48, "mem": "192gb", "host": f"n{n}", "vnode": f"n{n}"}
            node = self.node | {f"resources_available.{k}": v for k, v in available.items()}
            node |= {"resources_assigned.ncpus": 40, "resources_assigned.mem": "32gb"}
            yield f"n{n}", node | {"jobs": tuple(f"{5 * n + i}.pbs1" for i in range(5))}

    def _jobs(self):
        for i in self.queue:
            yield f"{i}.pbs1", (self.jobs.get(f"{i}.pbs1") or self._job(i)) | self._clocks(i)

    def _place(self, i):
        """Among the waiting jobs; below zero for one that runs."""
        return i - self.queue.start - self.running

    def _job(self, i):
        return self._running(i) if self._place(i) < 0 else self.samples["Q"] | self._request(i)

    def _request(self, i):
        urgent = 2 * self.running - 10 <= i < 2 * self.running
        cores, memory = 48 if urgent else 8, f"{1 + i % 32}gb"
        resources = {"ncpus": cores, "mem": memory, "select": f"1:ncpus={cores}:mem={memory}"}
        resources |= {"walltime": duration(LIMIT_S), "lastlap_tag": f"j{i}"}
        user = f"user{i % 500}"
        return {f"Resource_List.{name}": value for name, value in resources.items()} | {
            # The release prints the first two bare, and neither qstat mends a Latin-1 byte.
            "Job_Name": "nan" if i % 1000 == 1 else f"case-{i}",
            "Variable_List.STEP": {2: "00.5", 3: "caf\udce9"}.get(i % 100, "fine"),
            "Job_Owner": f"{user}@pbs1",
            "euser": user,
            "project": f"project{i % 100}",
            "queue": "urgent" if urgent else "workq",
            "ctime": ctime(BEGAN - 150_000 + i),
        }

    def _began(self, i):
        return self.started.get(i) or BEGAN - (self.running - i) * (LIMIT_S - 200) // self.running

    def _running(self, i):
        node, start = f"n{i % self.running // 5}", ctime(self._began(i))
        chunk = f"({node}:ncpus=8:mem={1 + i % 32}gb)"
        started = {"exec_host": f"{node}/{i % 5}*8", "exec_vnode": chunk, "stime": start}
        started["comment"] = f"Job run at {start} on {chunk}"
        return self.samples["R"] | self._request(i) | started

    def _clocks(self, i):
        place = self._place(i)
        if place < 0:
            used_s = self.now - self._began(i)
            usage = {"walltime": duration(used_s), "cput": duration(8 * used_s)}
            usage |= {"mem": f"{used_s + i}kb", "cpupercent": 700 + (used_s + i) % 100}
            return {f"resources_used.{name}": value for name, value in usage.items()} | {
                "mtime": ctime(self.now),
                "eligible_time": duration(self._began(i) - BEGAN + 150_000 - i),
            }
        lack = f"ncpus (R: 8 A: {self.now // CYCLE_S % 8} T: {self.running // 5 * 48})"
        clocks = {"comment": f"Not Running: Insufficient amount of resource: {lack}"}
        clocks["mtime"] = ctime(self.now)
        clocks["eligible_time"] = duration(self.now - BEGAN + 150_000 - i)
        if place < 500:
            clocks["estimated.exec_vnode"] = f"(n{self.running // 5 - 1 - place // 5}:ncpus=8)"
            clocks["estimated.start_time"] = ctime(self.now + LIMIT_S)
        return clocks


def cycles(dialect, running):
    """The CPU seconds of each of six cycles, and the fake."""
    with tempfile.TemporaryDirectory() as folder:
        config = configured(Path(folder), SETTINGS, "pbs")
        pbs = Busy(Path(folder), dialect, running)
        controller = Timed(pbs.clock)
        # The jobs that run at first need more than their limit, and the others half of it.
        for i in range(3 * running):
            controller.script[f"{i}.pbs1"] = LIMIT_S + 1000 if i < running else LIMIT_S // 2
        hook, spent = Hook(config, Pbs(config, pbs, pbs.clock), controller, pbs.clock), []
        for _ in range(6):
            began = time.process_time() - pbs.cpu_s - controller.cpu_s
            hook.cycle()
            spent.append(time.process_time() - pbs.cpu_s - controller.cpu_s - began)
            assert not controller.status.unreadable and not controller.status.failed_writes
            assert len(controller.jobs) >= 2 * running
            pbs.advance()
    return spent, pbs


def main():
    collect_garbage_rarely()
    print("qstat      jobs   listing     first   later: median (range)   changes    memory")
    for dialect, running in CASES:
        (first_s, *later_s), pbs = cycles(dialect, running)
        changes = sum(call[0] == "qalter" for call in pbs.log)
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{dialect:8} {2 * running:>6} {pbs.listed_bytes / 1e6:>6.0f} MB {first_s:>7.1f} s "
            f"{median(later_s):>11.1f} s ({min(later_s):.1f}-{max(later_s):.1f}) "
            f"{changes:>9} {peak_mb:>6.0f} MB"
        )


if __name__ == "__main__":
    main()
