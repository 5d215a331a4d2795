"""Writes captured/SERIES from the Slurm on the PATH: python -m tests.plugin.slurm.capture"""

import socket
from pathlib import Path

from lastlap.plugin.slurm.jobs import FIELDS
from tests.plugin.slurm.cluster import Cluster, slurm_version
from tests.plugin.stage import wait_for

CAPTURED = Path(__file__).parent / "captured"

_PARTITIONS = (
    "short Nodes=n[1-2] MaxTime=5 PriorityTier=3 OverTimeLimit=2",
    "whole Nodes=n3 OverSubscribe=EXCLUSIVE",
)
_RUNNING = {
    "plain": "-wn1 -n2 --mem=300",
    "running-gpu": "-wn1 --gres=gpu:1",
    "running-exclusive": "-wn2 --exclusive --no-requeue",
}
_WAITING = {
    "waits": "-N2 -n16",
    "held": "-H -c2 --time-min=4",
    "exclusive": "-H --exclusive",
    "exclusive-user": "-H --exclusive=user",
    "exclusive-partition": "-H -pwhole",
    "two-partitions": "-H -pmain,short",
    "gpu-per-node": "-H -N2 --gres=gpu:a100:1",
    "gpu-per-job": "-H --gpus=2",
    "gpu-per-task": "-H -n3 --gpus-per-task=1",
    "gpu-per-socket": "-H --gpus-per-socket=1 --sockets-per-node=1",
    "fpga": "-H --gres=fpga:2",
    "no-gres": "-H --gres=none",
    "dependent": "--dependency=afterok:1",
}


def fill(cluster):
    """Returns the raw id of a requeued task of an array that has unstarted tasks."""
    cluster.run("scontrol", "update", "NodeName=n3", "State=drain", "Reason=fan")
    reservation = ("StartTime=now+7200", "Duration=10", "Nodes=n[1-2]", "Users=daemon")
    cluster.run("scontrol", "create", "reservation", "ReservationName=repair", *reservation)
    for name, options in _RUNNING.items():
        cluster.wait_until(cluster.sbatch(f"-J{name}", "-t10", *options.split()), "RUNNING")
    cluster.wait_until(cluster.sbatch("-Jfailed", "-t10", command="false"), "FAILED")
    task = cluster.sbatch("-Jarray", "-t10", "--array=1-9%1") + "_1"
    cluster.wait_until(task, "RUNNING")
    raw_id = cluster.field(task, "JobID")
    marker = "AdminComment=[lastlap/1 requested_s=600 limit_s=720]"
    cluster.run("scontrol", "update", f"JobId={task}", "TimeLimit=12", marker)
    cluster.requeue(task)
    cluster.wait_until(task.replace("_1", "_2"), "RUNNING")
    ids = [cluster.sbatch(f"-J{name}", "-t10", *each.split()) for name, each in _WAITING.items()]
    ids.append(cluster.sbatch("-Jdrained", "-t10", "-pwhole"))
    wait_for(lambda: cluster.field(ids[0], "SchedNodes") == "n[1-2]")
    wait_for(lambda: "None" not in [cluster.field(each, "Reason") for each in ids])
    return raw_id


def capture(cluster, folded_id):
    def knows(name):
        return "Invalid" not in cluster.run("sh", "-c", f"squeue -h -O {name} 2>&1", check=False)

    names = list(filter(knows, FIELDS))
    squeue = ("squeue", "-ah", "--states=all", "-O", ",".join(f"{name}:|" for name in names))
    header = "|".join(names) + "|\n"
    nodes = "NodeList:|,StateComplete:|,CPUsState:|,Memory:|,AllocMem:|"
    return {
        "version": cluster.run("squeue", "--version"),
        "config": cluster.run("scontrol", "show", "config"),
        "partition": cluster.run("scontrol", "-ao", "show", "partition"),
        "reservation": cluster.run("scontrol", "-ao", "show", "reservation"),
        "sinfo": cluster.run("sinfo", "-ahN", "-O", nodes),
        "squeue": header + cluster.run(*squeue),
        "squeue-by-id": header + cluster.run(*squeue, "--jobs", folded_id),
        "squeue-array": cluster.run("squeue", "-ah", "--array", "-tPENDING", "--format=%A"),
    }


if __name__ == "__main__":
    folder = CAPTURED / "{}.{:02}".format(*slurm_version())
    folder.mkdir(parents=True, exist_ok=True)
    with Cluster(nodes=3, cpus=8, partitions=_PARTITIONS, memory=True, gres=True) as cluster:
        folded_id = fill(cluster)
        cluster.env["SLURM_TIME_FORMAT"] = "%s"
        host = socket.gethostname().partition(".")[0]
        for name, text in capture(cluster, folded_id).items():
            text = text.replace(str(cluster.folder), "/slurm").replace(f"{host}(", "head(")
            (folder / f"{name}.txt").write_text(text.replace(f"at {host} ", "at head ") + "\n")
