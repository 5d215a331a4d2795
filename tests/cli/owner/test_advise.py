"""An owner's `advise`, `notices` and `epilog`, through the real socket and controller."""

import json
import time

import pytest

from lastlap.core.jobs import Job
from lastlap.core.wire.history import Imported, ImportJobs
from lastlap.daemon.controller.jobs import completion
from lastlap.daemon.controller.store import history
from tests.cli.rig import HOSTILE, MINE, cli
from tests.plugin.stage import wait_for


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(completion, "LINGER_S", 0)
    monkeypatch.setattr(history, "_QUIET_S", 0.3)


def past(first_id, **fields):
    usual = {"state": "completed", "requested_s": 86400.0, "elapsed_s": 3000.0, "cores": 4}
    for n in range(first_id, first_id + 20):
        start = time.time() - 7200 * (n - first_id + 1)
        named = {"id": str(n), "raw_id": str(n), "name": f"scan{n - first_id + 1}"}
        yield Job(start=start, **usual | named | fields)


def test_advice_is_on_the_callers_own_jobs_and_waits_for_an_import(rig):
    jobs = (*past(100, **MINE), *past(200, user="other", name="secret"))
    rig.admin.ask(ImportJobs(jobs=(*jobs, *past(300, name=HOSTILE, cores=8, **MINE))), Imported)
    rows = {row["cores"]: row for row in json.loads(cli("advise", "--json").out)["advice"]}
    shown = cli("advise").out
    assert sorted(rows) == [4, 8] and "secret" not in shown and "\x1b" not in shown
    wanted = {"name": "scan1", "app": None, "runs": 20, "requested_s": 86400}
    assert rows[4].items() >= (wanted | {"suggested_limit_s": 4800}).items()
    assert "--time=01:20:00" in shown


def test_advice_names_the_program_of_runs_that_were_watched(rig):
    for number in range(5):
        rig.start(f"{number + 1}", 100, 0.05, **MINE)
        rig.end(f"{number + 1}", "completed")
    (row,) = wait_for(lambda: json.loads(cli("advise", "--json").out)["advice"])
    assert (row["app"], row["runs"]) == ("packer", 5)


def test_a_compute_node_answers_only_for_its_own_jobs(rig, socket_path):
    rig.serve_owners(socket_path.with_name("node"), node="n1")
    rig.add("10", **MINE)
    rig.add("11", nodes=("n2",), **MINE)
    rig.add("12")
    rig.hook.cycle()
    assert [cli("epilog", job).status for job in ("10", "11", "12")] == [0, 1, 1]
    assert "use a login host" in cli("advise").err and cli("notices", "off").status == 1


def test_the_epilog_is_two_lines_whatever_the_name(rig):
    rig.teach()
    rig.start("10", 2400, 0.5, limit_s=1190.0, name=f"a\n{HOSTILE}", **MINE)
    first, second = cli("epilog", "10").out.splitlines()
    assert first.startswith("lastlap: Job 10 (a_") and first.isprintable()
    assert "It reached its limit, about" in second and "--time=00:" in second
    rig.add("11", elapsed_s=900.0, **MINE)
    rig.end("11", "completed")
    assert "That is 25% of what you asked for" in cli("epilog", "11").out


def test_an_owner_who_opts_out_gets_no_notice_and_no_epilog(rig):
    def withheld_on_timeout(job_id):
        rig.add(job_id, elapsed_s=3600.0, **MINE)
        rig.end(job_id, "timeout")
        store, attempt = rig.controller.dispatcher.notices.store, rig.queue.jobs[job_id].attempt
        return wait_for(lambda: store.by_attempt([attempt])[attempt])[0].withheld

    assert "are on" in cli("notices").out and "are off" in cli("notices", "off").out
    assert withheld_on_timeout("10") and cli("epilog", "10").out == ""
    assert "are on" in cli("notices", "on").out
    assert not withheld_on_timeout("11") and cli("epilog", "11").out
