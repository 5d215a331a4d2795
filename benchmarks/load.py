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
from lastlap.daemon.node.service import HEARTBEAT_S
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


class Nodes:
    """Sends what these nodes' daemons would, at their default settings: a report for a window."""

    def __init__(self, cluster, clients, now):
        self._cluster, self._clients = cluster, clients
        self.windows = self.near = self.unsent = 0
        # When, which node, which slot (-1 for a heartbeat), and which of its jobs.
        self._due = [
            (now + n % 97 / 97 * HEARTBEAT_S, node, -1, 0) for n, node in enumerate(clients)
        ]
        for slot in cluster.slots:
            for node in clients.keys() & slot.nodes:
                turn = slot.turn_at(now)
                span_s = self._next(slot, turn, now) - now
                due = now + span_s * (slot.number * 0.4142135624 % 1)
                self._due.append((max(due, slot.start(turn) + 1), node, slot.number, turn))
        heapq.heapify(self._due)

    def send_until(self, now, clock, wait_s=0.0):
        cluster = self._cluster
        while self._due[0][0] <= now:
            due, node, number, turn = self._due[0]
            if number < 0:
                news, due = {"machine": cluster.machine}, due + HEARTBEAT_S
            else:
                slot = cluster.slots[number]
                age_s = min(due - slot.start(turn), slot.recording.length_s)
                window = cluster.window(slot, turn, np.round(age_s - BACK_S, 4))
                self.windows += 1
                self.near += slot.is_near(age_s)
                turn += window.final
                due = slot.start(turn) + 1 if window.final else self._next(slot, turn, due)
                news = {"windows": (window,)}
            heapq.heapreplace(self._due, (due, node, number, turn))
            report = Report(node=node, sent_at=clock(), **news)
            self.unsent += not self._clients[node].send(report, wait_s=wait_s)

    def _next(self, slot, turn, now):
        length_s, age_s = slot.recording.length_s, now - slot.start(turn)
        sampled = cadence.is_sampled_throughout(
            self._cluster.raw_id(slot, turn), _NODE.sample_share
        )
        cruise_s = 0.0 if sampled or slot.is_near(age_s) else _NODE.cruise
        next_s = age_s + cadence.WINDOW_S + cadence.pause_s(age_s, cruise_s, 0.0)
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
