"""Two ordinary users, with no key and no configuration, on a live cluster."""

import json
import os
import pwd
import secrets
import subprocess
import sys
import time
from datetime import datetime

import pytest

from tests.plugin.slurm.cluster import Cluster, as_user
from tests.plugin.stage import wait_for

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two other users"),
]

#: Accounts that every Linux has, with no rights.
OWNER, OTHER = "daemon", "bin"
#: Needs three minutes, and says how far it has come.
WORK = """
began=$(date +%s)
while done=$(($(date +%s) - began)); [ $done -lt 180 ]; do
    echo "LASTLAP_PROGRESS $done 180"
    head -c 20000000 /dev/zero | cksum >/dev/null
    sleep 0.5
done
"""
SETTINGS = f"""
[hook]
cycle = "2s"
[[rules]]
user = "{OWNER}"
max_request = "4m"
"""


def run_as(cluster, user, *command, socket="login"):
    become = [*as_user(user), *((sys.executable, "-m") if command[0] == "lastlap" else ())]
    variables = {name: cluster.env[name] for name in ("PATH", "SLURM_CONF")}
    variables["LASTLAP_SOCKET"] = str(cluster.folder / f"{socket}.sock")
    return subprocess.run(
        [*become, *command], env=variables, cwd="/", capture_output=True, text=True, timeout=120
    )


def answer(cluster, user, *arguments, **where):
    """Tries again, since a loaded machine can keep the controller from answering in time."""
    command = ("lastlap", *arguments, "--json")
    return json.loads(wait_for(lambda: run_as(cluster, user, *command, **where).stdout, 120))


def install(cluster, smtp):
    cluster.initialise("--mode", "act", settings=SETTINGS)
    config = cluster.folder / "etc/lastlap.toml"
    text = config.read_text().replace("[notices]\n", f"[notices]\n{smtp.settings}", 1)
    config.write_text(text.replace("[node]\n", '[node]\ncruise = "0"\n', 1))
    cluster.serve("controller")
    cluster.ask("jobs")
    cluster.serve("hook")
    cluster.serve("node", "--name", cluster.nodes[0], "--socket", cluster.folder / "node.sock")
    cluster.serve("node", "--login", "--socket", cluster.folder / "login.sock", name="login")
    wait_for(lambda: cluster.ask("nodes")["nodes"], 120, pause_s=1)
    assert answer(cluster, OWNER, "status")["jobs"] == []


def warned_job(cluster, smtp):
    """A job whose warning a starved machine has held up is cancelled, and submitted again."""
    work = cluster.folder / "work"
    work.mkdir()
    os.chown(work, pwd.getpwnam(OWNER).pw_uid, -1)
    for _ in range(3):
        submit = ("sbatch", "--parsable", "-t1", f"--chdir={work}", f"--wrap={WORK}")
        job = run_as(cluster, OWNER, *submit).stdout.strip()
        cluster.wait_until(job, "RUNNING")
        start = datetime.fromisoformat(cluster.field(job, "StartTime")).timestamp()
        while time.time() < start + 30:
            for mail in smtp.to(OWNER):
                if f" {job} " in mail["Subject"]:
                    print(f"warned {time.time() - start:.0f}s into its limit of 60s")
                    return job, mail.get_body(["plain"]).get_content()
            time.sleep(0.2)
        cluster.cancel(job)
    pytest.fail(f"no warning came within half the limit:\n{cluster.lastlap('explain', job)}")


def test_an_owner_is_warned_asks_for_time_and_finishes_while_another_user_gets_nothing(smtp):
    with Cluster(nodes=1, prefix=f"c{secrets.token_hex(4)}n") as cluster:
        install(cluster, smtp)
        job, warning = warned_job(cluster, smtp)
        assert "--time=00:0" in warning
        (row,) = (each for each in answer(cluster, OWNER, "status")["jobs"] if each["id"] == job)
        granted = run_as(cluster, OWNER, "lastlap", "ask", job, "3m")
        assert granted.returncode == 0, granted.stderr
        assert cluster.field(job, "TimeLimit") == "4:00"
        assert row["warning"] and row["p_finish"] < 0.1 and row["suggested_limit_s"] >= 180

        too_much = run_as(cluster, OWNER, "lastlap", "ask", job, "2m", socket="node")
        assert too_much.returncode == 1
        assert "rules allow it 4m of extra time in all" in too_much.stderr
        assert "It could get 1m now" in too_much.stderr

        for socket in ("login", "node"):
            assert answer(cluster, OTHER, "status", socket=socket)["jobs"] == []
            for command, *rest in (("status",), ("explain",), ("ask", "1m")):
                real, unused = (
                    run_as(cluster, OTHER, "lastlap", command, each, *rest, socket=socket)
                    for each in (job, "987654")
                )
                assert (real.returncode, real.stdout) == (1, "") and "knows no job" in real.stderr
                assert real.stderr == unused.stderr.replace("987654", job)
        print(warning, too_much.stderr, run_as(cluster, OWNER, "lastlap", "status").stdout)

        wait_for(lambda: not cluster.run("squeue", "-h"), 240, pause_s=2)
        assert (cluster.field(job, "State"), cluster.field(job, "TimeLimit")) == (
            "COMPLETED",
            "4:00",
        )
        wait_for(lambda: answer(cluster, OWNER, "explain", job)["state"] == "completed", pause_s=2)
        made = answer(cluster, OWNER, "explain", job)["decisions"]
        assert [each["after_s"] for each in made if each["applied"]] == [240]
        assert smtp.to(OTHER) == []
