"""Plays a cluster's nodes and hook over the real wire, from recorded profiles.

Each slot of the cluster runs one job after another. What it runs at any instant follows from the
epoch alone, so that several processes can play the same cluster without talking to each other.
"""

import heapq
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from lastlap.core import channels as ch
from lastlap.core.config.hook import HookConfig
from lastlap.core.config.node import NodeConfig
from lastlap.core.jobs import Job
from lastlap.core.profile_files import read_profiles
from lastlap.core.wire.hook import (
    FORECASTS_AT_ONCE,
    MAX_JOBS,
    AskForecasts,
    Forecasts,
    Lease,
    LeaseState,
    SnapshotChunk,
    Synced,
)
from lastlap.core.wire.node import Report, Window
from lastlap.daemon.controller.store.compression import packed
from lastlap.daemon.node import cadence
from lastlap.daemon.node.outbox import HEARTBEAT_S, Heartbeats, Outbox
from lastlap.forecast.bundle import load_bundle, shipped_bundle_path, stored_name
from lastlap.forecast.sources.lastphase.models import PART, LastPhasePart
from lastlap.forecast.trace import Trace
from lastlap.plugin.hook.journal_client import batched
from lastlap.plugin.policy.plan import EARLY_LOOKS
from lastlap.training.bundle import Part, write_bundle

CORPUS = Path(__file__).parents[1] / "training/corpus/profiles"
JOBS_PER_NODE = 5
#: Every fiftieth job spans four nodes.
WIDE, WIDTH = 50, 4
#: A decision is near over this part of each run, which gives such jobs one window in ten.
NEAR = (0.9, 0.9065)
#: Waiting jobs that the hook asks about in a cycle, as its backfill does by default.
FRONT = 200
#: Finished runs on record for each user.
RUNS = 6
CYCLE_S = HookConfig().cycle
HOLDER = "load"
PATIENCE_S = 120.0

_NODE = NodeConfig()
#: Stands for a slot where an event is a node's own.
_REPORT = -1
BACK_S = ch.SAMPLE_PERIOD_S * np.arange(ch.WINDOW_SAMPLES, -1, -1)
_GROWING = (ch.INPUT_BYTES, ch.INPUT_OFFSET, ch.OUTPUT_BYTES)


class Recording:
    """A run of seconds drawn out to hours: the same rates, on that much more input."""

    def __init__(self, profile, stretch):
        trace = Trace.of(profile.series[0])
        factors = [1 if n in ch.GAUGES and n not in _GROWING else stretch for n in trace.channels]
        self.trace = Trace(trace.channels, trace.ages_s * stretch, trace.values * factors)
        self.length_s = math.floor(self.trace.ages_s[-1])
        self.program, self.machine, self.mica = profile.app, profile.machine, profile.mica
        self._slopes = np.diff(self.trace.values, axis=0) / np.diff(self.trace.ages_s)[:, None]
        # Counts stay whole, and clocks keep the nanoseconds that a node sends.
        whole = (np.nan_to_num(trace.values) % 1 == 0).all(axis=0)
        self._precision = np.where(whole, 1, 1e6)
        self._shared = np.array([name in ch.WHOLE_JOB for name in trace.channels])

    def readings(self, ages_s, nodes):
        """One node's share, packed for the wire."""
        trace = self.trace
        at = np.maximum(trace.ages_s[:-1].searchsorted(ages_s) - 1, 0)
        values = trace.values[at] + self._slopes[at] * (ages_s - trace.ages_s[at])[:, None]
        if nodes > 1:
            values /= np.where(self._shared, 1, nodes)
        values = np.round(values * self._precision) / self._precision
        return packed(np.abs(np.column_stack([ages_s, values])))


@dataclass(frozen=True)
class Slot:
    number: int
    app: str
    user: str
    nodes: tuple[str, ...]
    recording: Recording
    first_start: int

    @property
    def is_wide(self):
        return len(self.nodes) > 1

    def start(self, turn):
        return self.first_start + turn * (self.recording.length_s + 1)

    def turn_at(self, now):
        return int((now - self.first_start) // (self.recording.length_s + 1))

    def is_near(self, age_s):
        return NEAR[0] <= age_s / self.recording.length_s < NEAR[1]


class Cluster:
    def __init__(self, nodes, apps, epoch, stretch=1000):
        programs = defaultdict(list)
        for profile in read_profiles(CORPUS):
            if profile.outcome == "completed" and len(profile.series) == 1:
                programs[profile.app].append(Recording(profile, stretch))
        kinds = [recordings for recordings in programs.values() if len(recordings) >= RUNS]
        #: The recordings of each application. Many applications share one program's.
        self.apps = {f"app{n}": kinds[n % len(kinds)] for n in range(apps)}
        self.epoch = epoch
        self.nodes = [f"n{n}" for n in range(nodes)]
        self.machine = kinds[0][0].machine
        self.slots = []
        for number in range(JOBS_PER_NODE * nodes):
            round_, app = divmod(number, apps)
            recordings = self.apps[f"app{app}"]
            recording = recordings[round_ % len(recordings)]
            width = WIDTH if (number + round_) % WIDE == 0 else 1
            held = tuple(self.nodes[(number + i) % nodes] for i in range(width))
            age_s = 1 + number * 0.6180339887 % 1 * (recording.length_s - 1)
            user = f"user{app}-{round_ % 2}"
            self.slots.append(Slot(number, f"app{app}", user, held, recording, int(epoch - age_s)))

    def raw_id(self, slot, turn):
        return str(10**7 + turn * len(self.slots) + slot.number)

    def job(self, slot, turn, now):
        raw_id, start, length_s = self.raw_id(slot, turn), slot.start(turn), slot.recording.length_s
        limit_s = 60.0 * math.ceil(length_s / 45)
        job = Job(
            id=raw_id,
            raw_id=raw_id,
            state="pending",
            name=f"{slot.app}-run",
            user=slot.user,
            uid=20_000,
            account=slot.app,
            partition="main",
            submit=slot.start(turn - 1),
            limit_s=limit_s,
            requested_s=limit_s,
            cores=16 * len(slot.nodes),
        )
        if now < start:
            return job
        job = replace(job, state="running", start=start, nodes=slot.nodes, elapsed_s=now - start)
        if job.elapsed_s <= length_s:
            return job
        return replace(job, state="completed", end=start + length_s, elapsed_s=length_s)

    def window(self, slot, turn, ages_s):
        recording = slot.recording
        return Window(
            key=self.raw_id(slot, turn),
            uid=20_000,
            began=float(slot.start(turn)),
            app=slot.app,
            channels=recording.trace.channels,
            readings=recording.readings(ages_s, len(slot.nodes)),
            final=bool(ages_s[-1] >= recording.length_s),
        )

    def write_bundle(self, folder):
        """The shipped bundle, with a separately loaded classifier for each application.

        A program that has none borrows another's. Their ceilings are lifted, or they would abstain
        on jobs this long without being run.
        """
        bundle = load_bundle(shipped_bundle_path())
        known = {
            name: one
            for name, one in bundle.part(PART, LastPhasePart).apps.items()
            if one.classifier
        }
        spares = itertools.cycle(known.values())

        def content(file):
            return (bundle.path / stored_name(file, bundle.manifest.files[file])).read_bytes()

        apps, files = {}, {}
        for app, (recording, *_) in self.apps.items():
            one, file = known.get(recording.program) or next(spares), f"{PART}-{app}.onnx"
            files[file] = content(one.classifier.file)
            ceilings = dict.fromkeys(one.classifier.ceilings, 1e30)
            classifier = replace(one.classifier, file=file, ceilings=ceilings)
            apps[app] = replace(one, classifier=classifier)
        parts = [Part(name=PART, data=LastPhasePart(gate=0.7, apps=apps), models=files)]
        for name, entry in bundle.manifest.parts.items():
            if name != PART:
                others = {file: content(file) for file in entry.files}
                data = msgspec.Raw(others.pop(f"{name}.json"))
                parts.append(Part(name=name, data=data, models=others))
        write_bundle(folder, parts)


class Node:
    """Reports when a daemon would, at its default settings. Its jobs cruise from `start` on."""

    def __init__(self, start):
        self._first = start
        self.outbox, self.heartbeats = Outbox(), Heartbeats()
        self.heartbeats.due = start + _NODE.scan

    def next_start(self, now, pause_s):
        return cadence.common_start(now, pause_s, _NODE.cruise, self._first / _NODE.cruise % 1)

    def hold(self, window, now, hold_s):
        """Until the last scan at which it is still on time."""
        due = now + hold_s
        self.outbox.put(window, max(due - (due - self._first) % _NODE.scan, now))

    @property
    def due(self):
        return min(self.outbox.due, self.heartbeats.due)

    def news(self, now, machine):
        beats, windows = self.heartbeats.goes_with_report(now), self.outbox.take()
        self.heartbeats.note_report(now, bool(windows))
        return {"windows": windows, "machine": machine if beats else None}


class FirstReleaseNode(Node):
    """Each job has its own times, and each window and heartbeat its own report."""

    def next_start(self, now, pause_s):
        return now + pause_s

    def hold(self, window, now, hold_s):
        self.outbox.put(window, now)

    def news(self, now, machine):
        if windows := self.outbox.take():
            return {"windows": windows}
        self.heartbeats.due = now + HEARTBEAT_S
        return {"machine": machine}


class Nodes:
    """Sends the windows of these nodes' jobs."""

    def __init__(self, cluster, clients, now, kind=Node):
        self._cluster, self._clients = cluster, clients
        self.windows = self.near = self.unsent = self.reports = 0
        starts = (now + n * 0.7548776662 % 1 * _NODE.cruise for n in range(len(clients)))
        self._nodes = dict(zip(clients, map(kind, starts), strict=True))
        # When, which node, which slot, and which of its jobs.
        self._due = [(node.due, name, _REPORT, 0) for name, node in self._nodes.items()]
        for slot in cluster.slots:
            for name in clients.keys() & slot.nodes:
                # Its last window came some part of the usual span ago.
                turn = slot.turn_at(now)
                span_s = self._span_s(slot, turn, now)
                due = now - span_s * (slot.number * 0.4142135624 % 1)
                if (due := self._next(name, slot, turn, due)) < now:
                    due = self._next(name, slot, turn, due)
                self._due.append((max(due, slot.start(turn) + 1), name, slot.number, turn))
        heapq.heapify(self._due)

    def send_until(self, now, clock, wait_s=0.0):
        while self._due[0][0] <= now:
            due, name, number, turn = heapq.heappop(self._due)
            node = self._nodes[name]
            before = node.due
            if number != _REPORT:
                self._sample(name, self._cluster.slots[number], turn, due)
            elif due == before:
                while node.due <= due:
                    news = node.news(due, self._cluster.machine)
                    self._send(Report(node=name, sent_at=clock(), **news), wait_s)
            if node.due != before:
                heapq.heappush(self._due, (node.due, name, _REPORT, 0))

    def _send(self, report, wait_s):
        self.reports += 1
        self.windows += len(report.windows)
        if not self._clients[report.node].send(report, wait_s=wait_s):
            self.unsent += len(report.windows) or 1

    def _sample(self, name, slot, turn, now):
        age_s = min(now - slot.start(turn), slot.recording.length_s)
        window = self._cluster.window(slot, turn, np.round(age_s - BACK_S, 4))
        self.near += slot.is_near(age_s)
        urgent = window.final or slot.is_near(age_s) or slot.is_wide
        self._nodes[name].hold(window, now, 0.0 if urgent else cadence.hold_s(age_s, _NODE.cruise))
        turn += window.final
        due = slot.start(turn) + 1 if window.final else self._next(name, slot, turn, now)
        heapq.heappush(self._due, (due, name, slot.number, turn))

    def _span_s(self, slot, turn, now):
        """From one window to the next, if the job keeps its own times."""
        age_s, raw_id = now - slot.start(turn), self._cluster.raw_id(slot, turn)
        sampled = cadence.is_sampled_throughout(raw_id, _NODE.sample_share)
        cruise_s = 0.0 if sampled or slot.is_near(age_s) else _NODE.cruise
        return cadence.WINDOW_S + cadence.pause_s(age_s, cruise_s, 0.0)

    def _next(self, name, slot, turn, now):
        length_s, age_s = slot.recording.length_s, now - slot.start(turn)
        pause_s = self._span_s(slot, turn, now) - cadence.WINDOW_S
        start = now + pause_s if slot.is_wide else self._nodes[name].next_start(now, pause_s)
        next_s = start - slot.start(turn) + cadence.WINDOW_S
        if age_s < NEAR[0] * length_s:
            next_s = min(next_s, max(NEAR[0] * length_s + 0.01, age_s + cadence.WINDOW_S))
        return slot.start(turn) + min(next_s, length_s)


class Hook:
    """Tells of each slot's running job and the one waiting for it, and asks as the hook does."""

    def __init__(self, cluster, ask):
        self._cluster, self._ask = cluster, ask
        self._turns = {}
        self._early = itertools.cycle(cluster.slots)
        self.ended = []

    def tell(self, now):
        cluster, full = self._cluster, not self._turns
        self._ask(Lease(holder=HOLDER, for_s=600), LeaseState)
        jobs, gone, self.ended = [], [job.attempt for job in self.ended], []
        for slot in cluster.slots:
            turn, reported = slot.turn_at(now), self._turns.get(slot.number)
            if turn != reported:
                self._turns[slot.number] = turn
                jobs += (cluster.job(slot, turn, now), cluster.job(slot, turn + 1, now))
                if reported is not None:
                    self.ended.append(cluster.job(slot, reported, now))
                    gone.append(f"{cluster.raw_id(slot, reported + 1)}@0")
        chunks = [{"jobs": batch} for batch in batched(self.ended + jobs, MAX_JOBS)]
        chunks += [{"gone": batch} for batch in batched(gone, MAX_JOBS)] or [{}]
        for count, chunk in enumerate(chunks, 1):
            ends = {"first": count == 1, "last": count == len(chunks)}
            self._ask(SnapshotChunk(read_at=now, full=full, **ends, **chunk), Synced)

    def near(self, now):
        """The jobs that have been sampled continuously, and those that soon will be.

        A real node is told to before it begins, so the hook has asked about its job by then.
        """
        near, nearing = [], []
        for slot in self._cluster.slots:
            age_s = now - slot.start(self._turns[slot.number])
            if slot.is_near(age_s + CYCLE_S) or slot.is_near(age_s):
                under_way = slot.is_near(age_s - 2) and slot.is_near(age_s + 3)
                (near if under_way else nearing).append(slot)
        return self.attempts(near), self.attempts(nearing)

    def attempts(self, slots):
        turns = ((slot, self._turns[slot.number]) for slot in slots)
        return [f"{self._cluster.raw_id(slot, turn)}@{slot.start(turn)}" for slot, turn in turns]

    def early(self):
        """The next jobs in turn, of which a cycle asks whether they should get time early."""
        return self.attempts(itertools.islice(self._early, EARLY_LOOKS))

    def queue_head(self):
        slots = self._cluster.slots[: min(FRONT, len(self._cluster.nodes) // 10)]
        return [f"{self._cluster.raw_id(slot, self._turns[slot.number] + 1)}@0" for slot in slots]

    def forecasts(self, attempts, near=False):
        """Yields each answer's forecasts."""
        for batch in batched(attempts, FORECASTS_AT_ONCE):
            yield list(
                self._ask(AskForecasts(attempts=batch, near=near), Forecasts).forecasts.values()
            )
