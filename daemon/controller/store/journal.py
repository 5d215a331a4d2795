"""The journal of decisions, which is also the ledger of budgets, and the hook's lease."""

import secrets
import sqlite3
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from lastlap.core.decisions import GRANTS, Decision, Order
from lastlap.core.jobs import ENDED, Job
from lastlap.core.wire import hook
from lastlap.core.wire.codec import Done, Message, Refusal

SCHEMA = """
CREATE TABLE IF NOT EXISTS decisions (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    time REAL NOT NULL,
    raw_id TEXT NOT NULL,
    attempt TEXT NOT NULL,
    action TEXT NOT NULL,
    cause TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    array TEXT NOT NULL,
    app TEXT NOT NULL,
    core_s REAL NOT NULL,
    pending INTEGER NOT NULL,
    stands INTEGER NOT NULL,
    observed INTEGER NOT NULL,
    body TEXT NOT NULL,
    gpu_s REAL NOT NULL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS decisions_job ON decisions (raw_id);
CREATE INDEX IF NOT EXISTS decisions_time ON decisions (time);
CREATE INDEX IF NOT EXISTS decisions_pending ON decisions (serial) WHERE pending;
CREATE INDEX IF NOT EXISTS decisions_user ON decisions (user, time) WHERE core_s > 0;
CREATE INDEX IF NOT EXISTS decisions_account ON decisions (account, time) WHERE core_s > 0;
CREATE INDEX IF NOT EXISTS decisions_array ON decisions (array, time) WHERE core_s > 0;
CREATE TABLE IF NOT EXISTS orders (serial INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS deferred (raw_id TEXT PRIMARY KEY, limit_s REAL NOT NULL);
CREATE TABLE IF NOT EXISTS lease (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    holder TEXT NOT NULL DEFAULT '',
    renewed REAL NOT NULL DEFAULT 0,
    for_s REAL NOT NULL DEFAULT 0,
    paused INTEGER NOT NULL DEFAULT 0,
    window_s REAL NOT NULL DEFAULT 0
);
INSERT OR IGNORE INTO lease (only) VALUES (1);
"""

#: What is copied out of a decision's body, to be searched by. Refunds then lower the charges.
_COLUMNS = "raw_id,attempt,action,cause,user,account,array,app,core_s,gpu_s,pending,stands,observed"
_FIELDS = _COLUMNS.split(",")
_decoder = msgspec.json.Decoder(Decision)
_orders = msgspec.json.Decoder(Order)


class Journal:
    """Serves the hook's journal requests. Whatever it answers is committed first."""

    def __init__(self, db: sqlite3.Connection, dated: Callable[[float], float] = float) -> None:
        self._db = db
        #: Turns the controller's time into that of the `time` column, by which decisions age.
        self.dated = dated
        self._term = secrets.token_hex(8)
        (self._serial_at_start,) = db.execute(
            "SELECT coalesce(max(serial), 0) FROM decisions"
        ).fetchone()

    def handle(self, message: hook.JournalRequest, now: float) -> Message:
        with self._db:
            # The connection may be in autocommit mode, where a batch would not be all or none.
            if not self._db.in_transaction:
                self._db.execute("BEGIN")
            return self._serve(message, now)

    def spent(
        self,
        payer: hook.Payer,
        since: float,
        names: Sequence[str] | None = None,
        observed: bool = False,
    ) -> dict[str, float]:
        """The core-seconds of `drawn`."""
        return self.drawn(payer, since, names, observed).amounts

    def drawn(
        self,
        payer: hook.Payer,
        since: float,
        names: Sequence[str] | None = None,
        observed: bool = False,
    ) -> hook.Spent:
        """What these users, accounts or arrays have drawn, or what all of them have."""
        among = "" if names is None else f"AND {payer} IN ({slots(names)})"
        rows = self._db.execute(
            f"SELECT {payer}, sum(core_s), sum(gpu_s) FROM decisions WHERE core_s > 0 "
            f"AND time >= ? AND (stands OR observed AND ?) {among} GROUP BY 1",
            [since, observed, *(names or ())],
        )
        return spent_of(rows)

    def refund(self, job: Job) -> None:
        """Frees what a closed attempt was charged for and did not run. The caller commits."""
        made = select(self._db, "raw_id = ? AND attempt = ?", job.raw_id, job.attempt)
        grants = [d for d in made if d.action in GRANTS and (d.stands or d.observed)]
        if not grants:
            return
        ran_s = job.elapsed_s
        if job.state not in ENDED:
            # It vanished, and may have run to the highest limit that it was given.
            ran_s = max(ran_s, *(d.after_s or 0.0 for d in grants))
        extra_s = max(ran_s - min(d.requested_s or 0.0 for d in grants), 0.0)
        rate = max(d.rate or job.cores for d in grants)
        self._lower_charges(job.attempt, extra_s * rate, observed=False)
        if extra_s or job.state == "timeout":
            return
        # Only now is it known that a grant which was merely observed would have cost nothing.
        self._lower_charges(job.attempt, 0.0, observed=True)
        self._db.executemany(
            "UPDATE decisions SET body = ? WHERE serial = ?",
            [(_text(replace(d, unused=True)), d.serial) for d in made if d.after_s != d.before_s],
        )

    def redate(self, outage_s: float) -> None:
        """What was journalled since the start came after the outage. The caller commits."""
        query = "UPDATE decisions SET time = time + ? WHERE serial > ?"
        self._db.execute(query, [outage_s, self._serial_at_start])

    def prune(
        self, now: float, retention_s: float, queued: Sequence[str] = (), window_s: float = 0.0
    ) -> None:
        """Forgets old decisions, but none on these raw ids, and no grant that a budget counts.

        Budgets count for `window_s`, or for the window that came with the lease if that is longer.
        """
        with self._db:
            self._db.execute(
                "DELETE FROM decisions WHERE time < ?1 - ?2 AND NOT pending "
                "AND (NOT stands OR time < (SELECT ?1 - max(window_s, ?4) FROM lease)) "
                "AND raw_id NOT IN (SELECT value FROM json_each(?3))",
                [self.dated(now), retention_s, msgspec.json.encode(queued).decode(), window_s],
            )

    @property
    def paused(self) -> bool:
        return bool(self._db.execute("SELECT paused FROM lease").fetchone()[0])

    def set_paused(self, paused: bool, by: str, now: float) -> None:
        """While paused, the hook only observes."""
        note = Decision(
            time=now,
            job="",
            attempt="",
            action="pause" if paused else "resume",
            reason=f"{by} {'paused' if paused else 'resumed'} all actions",
            cause="manual",
            applied=True,
            by=by,
        )
        with self._db:
            self._db.execute("UPDATE lease SET paused = ?", [paused])
            self._insert(note, now)

    def order(self, order: Order) -> Order:
        """Keeps an order or a request for the hook, and returns it with its serial."""
        with self._db:
            cursor = self._db.execute("INSERT INTO orders (body) VALUES (?)", [_text(order)])
        return replace(order, serial=cursor.lastrowid or 0)

    def orders(self, raw_id: str | None = None) -> list[Order]:
        """Those that wait for the hook, for one job or for all, oldest first."""
        query = (
            "SELECT serial, body FROM orders WHERE instr(json_extract(body, '$.attempt'), ?) = 1"
        )
        rows = self._db.execute(f"{query} ORDER BY 1", [f"{raw_id}@" if raw_id else ""])
        return [replace(_orders.decode(body), serial=serial) for serial, body in rows]

    def requests(self) -> list[Order]:
        """Those of `orders` that are owners' requests for time."""
        return [order for order in self.orders() if order.action == "ask"]

    def _serve(self, message: hook.JournalRequest, now: float) -> Message:
        match message:
            case hook.Lease():
                return self._lease(message, now)
            case hook.AskLedger(raw_ids=raw_ids):
                clauses = f"raw_id IN ({slots(raw_ids)}) ORDER BY serial"
                return hook.Entries(tuple(select(self._db, clauses, *raw_ids)))
            case hook.AskSpent(window_s=window_s):
                since = self.dated(now) - window_s
                return self.drawn(message.payer, since, message.names, message.observed)
            case hook.AskTrials():
                return self._trials(message)
        if self._db.execute("SELECT holder FROM lease").fetchone()[0] != message.holder:
            return Refusal("another hook holds the lease")
        self._db.execute("UPDATE lease SET renewed = ?", [now])
        if isinstance(message, hook.Defer):
            self._db.execute("DELETE FROM deferred")
            self._db.executemany("INSERT INTO deferred VALUES (?, ?)", message.limits_s.items())
            return Done()
        if isinstance(message, hook.AppendDecisions):
            return self._append(message, now)
        return self._close(message)

    def _lease(self, request: hook.Lease, now: float) -> hook.LeaseState:
        holder, renewed, for_s = self._db.execute(
            "SELECT holder, renewed, for_s FROM lease"
        ).fetchone()
        if holder != request.holder:
            # A clock that was set back must not keep a dead holder in place.
            if holder != request.replaces and abs(now - renewed) < for_s:
                return hook.LeaseState(holder=holder)
            self._term = secrets.token_hex(8)
        self._db.execute(
            "UPDATE lease SET holder = ?, renewed = ?, for_s = ?, window_s = coalesce(?, window_s)",
            [request.holder, now, request.for_s, request.window_s],
        )
        return hook.LeaseState(
            holder=request.holder,
            term=self._term,
            paused=self.paused,
            pending=tuple(select(self._db, "pending ORDER BY serial LIMIT 2000")),
            orders=tuple(
                [each for each in self.orders() if each.action != "ask"][: hook.MAX_BATCH]
            ),
            requests=tuple(self.requests()[: hook.MAX_JOBS]),
            deferred=dict(self._db.execute("SELECT raw_id, limit_s FROM deferred")),
        )

    def _append(self, request: hook.AppendDecisions, now: float) -> Message:
        if self.paused and any(d.pending and d.action != "release" for d in request.decisions):
            return Refusal("actions were paused during this cycle")
        self._db.execute(
            f"DELETE FROM orders WHERE serial IN ({slots(request.orders)})", request.orders
        )
        return hook.Entries(tuple(self._insert(decision, now) for decision in request.decisions))

    def _close(self, request: hook.CloseDecisions) -> Done:
        for outcome in request.outcomes:
            for intent in select(self._db, "serial = ? AND pending", outcome.serial):
                done = replace(
                    intent, pending=False, applied=not outcome.error, error=outcome.error
                )
                self._db.execute(
                    "UPDATE decisions SET pending = 0, stands = ?, body = ? WHERE serial = ?",
                    [done.stands, _text(done), done.serial],
                )
                self._credit(done)
        return Done()

    def _trials(self, request: hook.AskTrials) -> hook.Spent:
        rows = self._db.execute(
            "SELECT app, count(DISTINCT attempt) FROM decisions WHERE core_s > 0 AND user = ? "
            "AND cause = 'trial' AND (stands OR observed AND ?) "
            f"AND app IN ({slots(request.apps)}) GROUP BY 1",
            [request.user, request.observed, *request.apps],
        )
        return hook.Spent(dict(rows))

    def _insert(self, decision: Decision, now: float) -> Decision:
        cursor = self._db.execute(
            f"INSERT INTO decisions (time, body, {_COLUMNS}) VALUES (?, ?, {slots(_FIELDS)})",
            [self.dated(now), _text(decision), *(getattr(decision, name) for name in _FIELDS)],
        )
        self._credit(decision)
        return replace(decision, serial=cursor.lastrowid or 0)

    def _credit(self, decision: Decision) -> None:
        """Time that was given back lowers its own grant's charge, so that both age together."""
        if decision.action == "return" and (decision.applied or decision.observed):
            extra_s = (decision.after_s or 0.0) - (decision.requested_s or 0.0)
            self._lower_charges(decision.attempt, extra_s * decision.rate, decision.observed)

    def _lower_charges(self, attempt: str, most_core_s: float, observed: bool) -> None:
        """Leaves the attempt's grants with so much between them, the oldest keeping theirs."""
        rows = self._db.execute(
            "SELECT serial, core_s FROM decisions WHERE raw_id = ? AND attempt = ? AND "
            f"observed = ? AND (stands OR observed) AND action IN ({slots(GRANTS)}) ORDER BY 1",
            [attempt.rpartition("@")[0], attempt, observed, *GRANTS],
        )
        for serial, core_s in rows.fetchall():
            kept = min(core_s, most_core_s)
            most_core_s -= kept
            # Both charges are for the same time, so they fall together.
            self._db.execute(
                "UPDATE decisions SET core_s = ?, gpu_s = gpu_s * ? WHERE serial = ?",
                [kept, kept / core_s if core_s else 0.0, serial],
            )


def spent_of(rows: Iterable[tuple[str, float, float]]) -> hook.Spent:
    """From rows of a name, core-seconds and GPU-seconds."""
    named = [row for row in rows if row[0]]
    return hook.Spent(
        {name: core_s for name, core_s, _ in named},
        {name: gpu_s for name, _, gpu_s in named if gpu_s},
    )


def select(db: sqlite3.Connection, clauses: str, *values: object) -> list[Decision]:
    """`clauses` is the SQL that follows WHERE."""
    rows = db.execute(f"SELECT serial, body FROM decisions WHERE {clauses}", values)
    return [replace(_decoder.decode(body), serial=serial) for serial, body in rows]


def slots(values: Iterable[object]) -> str:
    return ", ".join("?" for _ in values)


def _text(value: Decision | Order) -> str:
    return msgspec.json.encode(value).decode()
