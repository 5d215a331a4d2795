"""A stateful fake of PBS's commands, which fails the test on any call that it does not know.

The same tests run against a real OpenPBS, which is what keeps it true. It starts a job as soon as
the cores are there, and neither preempts nor backfills.
"""

import calendar
import json
import re
import runpy
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from lastlap.plugin.pbs.fields import array_of
from lastlap.plugin.pbs.streaming import JobStream
from lastlap.plugin.subprocesses import Reply, Subprocesses

DEPLOY = Path(__file__).parents[3] / "deploy" / "pbs"
CORES = 64
WHILE_RUNNING = {"walltime", "soft_walltime"}
RESOURCES = {*WHILE_RUNNING, "ncpus", "min_walltime", "max_walltime", "preempt_targets"}


class Refusal(Exception):
    pass


def ctime(instant):
    return time.asctime(time.gmtime(instant))


def seconds(text):
    return sum(int(part) * 60**i for i, part in enumerate(reversed(text.split(":"))))


def stored(name, value):
    if not name.endswith("walltime"):
        return value
    total = seconds(value)
    return f"{total // 3600:02}:{total // 60 % 60:02}:{total % 60:02}"


def nested(record):
    members = {}
    for key, value in record.items():
        table, _, name = key.rpartition(".")
        (members.setdefault(table, {}) if table else members)[name] = value
    return members


def as_text(jobs):
    lines = []
    for job_id, job in jobs.items():
        variables = [f"{key[14:]}={job[key]}" for key in job if key.startswith("Variable_List.")]
        shown = {key: job[key] for key in job if not key.startswith("Variable_List.")}
        shown["Variable_List"] = ",".join(["PBS_O_HOST=pbs1", *variables])
        lines += [f"Job Id: {job_id}", *(f"    {key} = {shown[key]}" for key in shown), ""]
    return "\n".join(lines)


def run_hook(name, job=None, folder=None, config=None):
    """Runs one of our PBS hooks, and returns how often it accepted and what it logged."""
    event, logged = mock.Mock(spec=["job", "accept"], job=job), []
    server = SimpleNamespace(resources_available={"lastlap_folder": folder})
    pbs = SimpleNamespace(
        event=lambda: event,
        server=lambda: server,
        logmsg=lambda _, text: logged.append(text),
        EVENT_DEBUG=0,
        hook_config_filename=config,
    )
    sys.modules["pbs"] = pbs
    try:
        runpy.run_path(str(DEPLOY / name))
    finally:
        del sys.modules["pbs"]
    return event.accept.call_count, logged


class Resources:
    """A job's `Resource_List` as a hook sees it."""

    def __init__(self, record):
        self.record = record

    def __getitem__(self, name):
        return self.record.get(f"Resource_List.{name}")

    def __setitem__(self, name, value):
        self.record[f"Resource_List.{name}"] = value


def read_jobs(text, known=None, piece=1 << 16):
    stream = JobStream(known)
    for at in range(0, len(text), piece):
        stream.feed(text[at : at + piece])
    return stream.finish()


class Piecewise(Subprocesses):
    """For a double that defines `run`: streams its replies in pieces that end anywhere."""

    def stream(self, take, program, *arguments):
        reply = self.run(program, *arguments)
        for at in range(0, len(reply.out), 1009):
            take(reply.out[at : at + 1009])
        return reply


class FakePbs(Piecewise):
    def __init__(self, folder, clock=time.time):
        super().__init__(1, {})
        self.clock = clock
        self.sched_priv = folder / "sched_priv"
        self.sched_priv.mkdir()
        (self.sched_priv / "dedicated_time").write_text("# none\n")
        (self.sched_priv / "sched_config").write_text("strict_ordering: true\tALL\n")
        self.server = {
            "server_host": "pbs1",
            "scheduling": "True",
            "query_other_jobs": "True",
            "scheduler_iteration": 600,
            "pbs_version": "23.06.06",
            "job_history_enable": "True",
            "resources_available.lastlap_folder": str(folder),
        }
        queue = {"queue_type": "Execution", "started": "True"}
        self.queues = {"workq": dict(queue), "urgent": queue | {"Priority": 150}}
        self.node = {"state": "free", "resources_available.host": "pbs1"}
        self.jobs, self.reservations, self.log = {}, "", []
        #: The limit that pbs_mom enforces for each job.
        self.in_force = {}
        self.server_up = self.mom_up = True
        self.cycles = 0

    def run(self, program, *arguments):
        self.calls += 1
        self.log.append((program, *arguments))
        command = getattr(self, f"do_{program}", None)
        assert command, f"unexpected program {program}"
        self.complaints = []
        try:
            if not self.server_up:
                status = {"qstat": 255, "qalter": 162}.get(program, 1)
                raise Refusal(status, "cannot connect to server pbs1 (errno=15010)")
            out = command(*arguments) or ""
        except Refusal as refusal:
            self.complaints.append(refusal.args)
            out = self.document("Jobs", {}) if "json" in arguments else ""
        err = "".join(f"{program}: {text}\n" for _, text in self.complaints)
        return Reply(program, self.complaints[-1][0] if self.complaints else 0, out, err)

    def document(self, section, records):
        head = {"timestamp": int(self.clock()), "pbs_version": "23.06.06", "pbs_server": "pbs1"}
        body = {section: {name: nested(each) for name, each in records.items()}} if records else {}
        return json.dumps(head | body, indent="\t") + "\n"

    def find(self, job_id, history=False):
        if job_id not in self.jobs:
            raise Refusal(153, f"Unknown Job Id {job_id}")
        if self.jobs[job_id]["job_state"] == "F" and not history:
            raise Refusal(35, f"{job_id} Job has finished, use -x or -H")
        return self.jobs[job_id]

    def shown(self, job):
        if job["job_state"] != "R":
            return job
        used_s = self.clock() - calendar.timegm(time.strptime(job["stime"]))
        return job | {"resources_used.walltime": stored("walltime", str(int(used_s // 10 * 10)))}

    def do_qstat(self, *arguments):
        match arguments:
            case ("-B", "-f", "-F", "json"):
                return self.document("Server", {"pbs1": self.server})
            case ("-Q", "-f", "-F", "json"):
                return self.document("Queue", self.queues)
            case ("-f", "-F", "json", "-t"):
                ids = [job_id for job_id, job in self.jobs.items() if job["job_state"] != "F"]
            case ("-f", "-w", "-x", "-t", "-E", *ids) if ids:
                assert all(array_of(each) == each for each in ids), "a second for each subjob"
                ids += [each for each in self.jobs if each not in ids and array_of(each) in ids]
                assert self.server["job_history_enable"] == "True"
            case ("-f", "-F", "json", job_id) if job_id[0].isdigit():
                ids = [job_id]
            case _:
                raise AssertionError(f"unexpected qstat {arguments}")
        found = {}
        for job_id in ids:
            try:
                found[job_id] = self.shown(self.find(job_id, "-x" in arguments))
            except Refusal as refusal:
                self.complaints.append(refusal.args)
        return as_text(found) if "-w" in arguments else self.document("Jobs", found)

    def do_qselect(self, history, subjobs, since):
        assert (history, subjobs) == ("-H", "-T")
        since = time.strptime(since, "-tm.ge.%Y%m%d%H%M.%S")
        finished = ((i, job) for i, job in self.jobs.items() if job["job_state"] == "F")
        return "\n".join(i for i, job in finished if time.strptime(job["mtime"]) >= since)

    def do_pbsnodes(self, *arguments):
        assert arguments == ("-a", "-v", "-F", "json")
        cores = {"resources_available.ncpus": CORES, "resources_assigned.ncpus": self.assigned()}
        return self.document("nodes", {"pbs1": self.node | cores})

    def do_pbs_rstat(self, *arguments):
        assert arguments == ("-f",)
        return self.reservations

    def do_qmgr(self, flag, command):
        assert flag == "-c"
        if command == "list sched":
            return (
                f"Sched default\n    sched_priv = {self.sched_priv}\n"
                f"    scheduling = {self.server['scheduling']}\n    preempt_queue_prio = 150\n"
                "    preempt_prio = express_queue, normal_jobs\n\n"
            )
        match = re.fullmatch(r"set server scheduling=(true|false)", command)
        assert match, f"unexpected qmgr {command}"
        self.server["scheduling"] = match[1].title()
        return self.schedule()

    def do_qalter(self, *arguments):
        *options, job_id = arguments
        job = self.find(job_id)
        if re.search(r"\[[0-9]+\]", job_id):
            raise Refusal(156, "Invalid request")
        started, changed = job["job_state"] in "RS", dict(job)
        for flag, setting in zip(options[::2], options[1::2], strict=True):
            name, _, value = setting.partition("=")
            if flag == "-W":
                assert name == "comment" and re.fullmatch(r"\"[^\"]*\"|'[^']*'", value), setting
                changed["comment"] = value[1:-1] + " "
                continue
            assert flag == "-l" and name in {*RESOURCES, "lastlap_hold"}, setting
            assert name != "soft_walltime" or value != "0", "this kills pbs_sched"
            if name == "preempt_targets" and not value:
                raise Refusal(166, "Illegal attribute or resource value")
            if started and name not in WHILE_RUNNING:
                raise Refusal(167, "Cannot modify attribute while job running")
            if name.endswith("walltime") and not re.fullmatch(r"[0-9:]*", value):
                raise Refusal(166, "Illegal attribute or resource value")
            changed.pop(f"Resource_List.{name}", None)
            changed |= {f"Resource_List.{name}": stored(name, value)} if value else {}
        limit, soft = (changed.get(f"Resource_List.{n}") for n in ("walltime", "soft_walltime"))
        if soft and "Resource_List.min_walltime" in job:
            raise Refusal(76, "soft_walltime is not supported with Shrink to Fit jobs")
        if soft and limit and seconds(soft) > seconds(limit):
            raise Refusal(166, "Illegal attribute or resource value")
        self.jobs[job_id] = changed
        if started and "-l" in options:
            if not self.mom_up:
                raise Refusal(222, "Server could not connect to MOM")
            self.in_force[job_id] = limit and seconds(limit)

    def do_qsub(self, *arguments):
        options = [word for word in arguments[: arguments.index("--")] if word != "-h"]
        job = {"Job_Name": "STDIN", "Job_Owner": "alice@pbs1", "job_state": "Q", "queue": "workq"}
        job |= {"ctime": ctime(self.clock()), "Rerunable": "True", "Resource_List.ncpus": 1}
        job |= {"job_state": "H"} if "-h" in arguments else {}
        number = len(self.jobs)
        ids = [f"{number}.pbs1"]
        for flag, value in zip(options[::2], options[1::2], strict=True):
            name, _, amount = value.partition("=")
            if flag == "-l":
                assert name in RESOURCES
                job[f"Resource_List.{name}"] = stored(name, amount)
            elif flag == "-J":
                ids = [f"{number}[{i}].pbs1" for i in ("", *value.split("-"))]
            elif flag == "-v":
                job[f"Variable_List.{name}"] = amount
            else:
                job[{"-N": "Job_Name", "-q": "queue"}[flag]] = value
        for job_id in ids:
            record = self.jobs[job_id] = job | ({"job_state": "B"} if "[]" in job_id else {})
            if folder := self.server.get("resources_available.lastlap_folder"):
                seen = {"id": job_id, "queue": job["queue"], "stime": None}
                seen = SimpleNamespace(**seen, Resource_List=Resources(record))
                assert run_hook("submit.py", seen, folder) == (1, [])
        self.schedule()
        return ids[0] + "\n"

    def do_qdel(self, *job_ids):
        subjobs = [each for each in self.jobs if each != array_of(each) in job_ids]
        for job_id in (*job_ids, *subjobs):
            try:
                self.finish(job_id, 271, 91)
            except Refusal as refusal:
                self.complaints.append(refusal.args)

    def do_qrerun(self, job_id):
        self.find(job_id).update(job_state="Q", comment="Not Running")
        for key in ("exec_host", "exec_vnode"):
            del self.jobs[job_id][key]
        self.schedule()

    def do_qsig(self, flag, signal, job_id):
        assert (flag, signal) == ("-s", "suspend")
        self.jobs[job_id] = self.shown(self.find(job_id)) | {"job_state": "S"}

    def finish(self, job_id, status=0, substate=92):
        job, now = self.shown(self.find(job_id)), ctime(self.clock())
        ending = {"Exit_status": status, "obittime": now} if "exec_host" in job else {}
        self.jobs[job_id] = job | ending | {"job_state": "F", "substate": substate, "mtime": now}

    def assigned(self):
        running = (job for job in self.jobs.values() if job["job_state"] == "R")
        return sum(int(job["Resource_List.ncpus"]) for job in running)

    def schedule(self):
        if self.server["scheduling"] != "True":
            return
        self.cycles += 1
        for job in (job for job in self.jobs.values() if job["job_state"] == "Q"):
            cores = int(job["Resource_List.ncpus"])
            if self.assigned() + cores > CORES:
                job["comment"] = "Not Running: Insufficient amount of resource: ncpus"
                continue
            job.update(job_state="R", stime=ctime(self.clock()), exec_host="pbs1/0")
            job.update(exec_vnode=f"(pbs1:ncpus={cores})", run_count=job.get("run_count", 0) + 1)
            job["comment"] = f"Job run at {job['stime']} on {job['exec_vnode']}"
