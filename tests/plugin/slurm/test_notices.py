"""A job that times out on a live Slurm: what its owner finds in its comment and its output."""

import os
import pwd
import secrets
import sys
from pathlib import Path

import pytest

from tests.plugin.slurm.cluster import Cluster, as_user
from tests.plugin.stage import wait_for

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user"),
]

EPILOG = Path(__file__).parents[3] / "deploy/slurm/epilog.sh"
OWNER = "daemon"
WORK = """
began=$(date +%s)
while :; do
    echo "LASTLAP_PROGRESS $(($(date +%s) - began)) 600"
    head -c 20000000 /dev/zero | cksum >/dev/null
    sleep 0.5
done
"""
#: The owner keeps the right to read, so as to run a Python and a checkout that are under /root.
SCRIPTS = {
    "lastlap": f'exec {sys.executable} -m lastlap "$@"',
    "epilog": "export PATH={folder}:" + os.environ["PATH"] + " LASTLAP_EPILOG_TIMEOUT=100\n"
    "export LASTLAP_SOCKET={folder}/node.sock SLURM_CONF={folder}/slurm.conf\n"
    "exec setpriv --securebits=+no_setuid_fixup --inh-caps=+dac_read_search "
    f"--ambient-caps=+dac_read_search {EPILOG} 2>>{{folder}}/epilog.log",
}


def test_the_owner_finds_the_warning_in_the_comment_and_two_lines_in_the_output():
    files = {name: f"#!/bin/sh\n{text}\n" for name, text in SCRIPTS.items()}
    prefix = f"c{secrets.token_hex(4)}n"
    cluster = Cluster(1, settings="Epilog={folder}/epilog", files=files, prefix=prefix)
    work, account = cluster.folder / "work", pwd.getpwnam(OWNER)
    for name in files:
        (cluster.folder / name).chmod(0o755)
    work.mkdir()
    os.chown(work, account.pw_uid, -1)
    rooted = cluster.folder / "only-root-may-write"
    rooted.touch(0o644)

    def submit(*options):
        sbatch = ("env", "-C/", "sbatch", "--parsable", "-t1", f"--chdir={work}", "-o%j.out")
        return cluster.run(*as_user(OWNER), *sbatch, *options)

    with cluster:
        cluster.initialise("--mode", "act", settings='[hook]\ncycle = "2s"\n')
        cluster.serve("controller")
        cluster.ask("jobs")
        cluster.serve("hook")
        cluster.serve("node", "--name", cluster.nodes[0], "--socket", cluster.folder / "node.sock")
        wait_for(lambda: cluster.ask("nodes")["nodes"], 120, pause_s=1)
        job = submit("-Jtwo\nlines $(id)", "--comment=run 4", f"--wrap={WORK}")
        linked = submit(f"--wrap=sleep 20; ln -sf {rooted} $SLURM_JOB_ID.out")
        cluster.run("scontrol", "update", f"JobId={job}", "AdminComment=ticket 81")

        warning = "AdminComment=ticket 81 [lastlap: It will probably miss its limit of 1m"
        wait_for(lambda: warning in cluster.shown(job), 120, pause_s=1)
        wait_for(lambda: not cluster.run("squeue", "-h"), 240, pause_s=2)
        first, second = (work / f"{job}.out").read_text().splitlines()[-2:]
        assert first.startswith(f"lastlap: Job {job} (two_lines __id_) ran for 1m")
        assert second.startswith("lastlap: It ") and "of the way" in second and "--time=" in second
        assert (work / f"{linked}.out").is_symlink() and rooted.read_text() == ""
        assert "Permission denied" in cluster.log("epilog").read_text()
        assert cluster.run("sinfo", "-ho", "%t") == "idle"
        assert cluster.field(job, "Comment") == "run 4"
