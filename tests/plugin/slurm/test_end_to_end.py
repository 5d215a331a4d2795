"""Node daemons, controller and hook as separate processes, with real forecasts."""

import contextlib
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import needs
from tests.plugin.slurm.cluster import Cluster
from tests.plugin.stage import wait_for

pytestmark = pytest.mark.live

BYTES_A_SECOND = 2_000_000
#: Works through its input by the clock, and makes up for a slow start on a loaded machine.
DIGEST = f"""
import sys, time, zlib
began, done = float(sys.argv[2]), 0
with open(sys.argv[1], "rb", buffering=0) as file:
    while block := file.read({BYTES_A_SECOND} // 20):
        zlib.compress(block)
        done += len(block)
        time.sleep(max(began + done / {BYTES_A_SECOND} - time.time(), 0))
"""
#: Never ends. It saves its work 2, 35, 68, ... seconds after it began.
SIMULATE = """
import pathlib, sys, time, zlib, lastlap
began, saved = float(sys.argv[1]), 0
while True:
    zlib.compress(bytes(1_000_000))
    time.sleep(0.05)
    if time.time() > began + 2 + 33 * saved:
        saved += 1
        pathlib.Path("simulation.cpt").write_text(str(saved))
        lastlap.report_checkpoint()
"""
LESSONS_S = (10, 15, 20)
STEPS_A_SECOND = 100
#: A second's steps take a few milliseconds, and then wait for the clock. So the run is as long on
#: any machine, and makes up for delays on a loaded one.
MELT = f"""
units lj
lattice fcc 0.8442
region box block 0 4 0 4 0 4
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
thermo_modify flush yes
run ${{steps}} post no every {STEPS_A_SECOND} "shell sh ../pace.sh $(step)"
"""
PACE = f"early=$((BEGAN + $1 / {STEPS_A_SECOND} - $(date +%s))); [ $early -le 0 ] || sleep $early"
#: Keeps Open MPI off the network.
ONE_PROCESS = "OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_btl=self OMPI_MCA_pml=ob1"
#: A job is decided on from two cycles before its limit, which at the default is 25 s into these.
SETTINGS = '[hook]\ncycle = "5s"\n[[rules]]\nname = "simulate"\nend = "act"\n'


def digest(cluster, seconds):
    command = f"exec {sys.executable} -S digest.py {seconds}.dat $(date +%s.%N)"
    return cluster.sbatch("-t1", command=command)


def melt(cluster, seconds):
    (cluster.folder / str(seconds)).mkdir()
    lammps = f"lmp -in ../melt.in -var steps {seconds * STEPS_A_SECOND}"
    command = f"cd {seconds}; exec env BEGAN=$(date +%s) {ONE_PROCESS} {lammps}"
    return cluster.sbatch("-t1", command=command)


def teach(cluster):
    """A run whose end a starved node daemon has missed teaches nothing, and is repeated."""
    for _ in range(3):
        jobs = [digest(cluster, seconds) for seconds in LESSONS_S]
        for job in jobs:
            cluster.wait_until(job, "COMPLETED")
        with contextlib.suppress(AssertionError):
            return wait_for(lambda: learned(cluster) >= len(LESSONS_S), 20, pause_s=3)
    pytest.fail(f"only {learned(cluster)} runs were learned from")


def learned(cluster):
    return cluster.ask("models")["learned"].get("digest.py", 0)


def listed(cluster):
    return {row["id"]: row for row in cluster.ask("jobs")["jobs"]}


def install(cluster, mode, extend=""):
    cluster.initialise("--mode", mode, "--max-extension", "1m", settings=extend + SETTINGS)
    serve(cluster)


def serve(cluster):
    cluster.serve("controller")
    cluster.ask("jobs")
    cluster.serve("hook")
    for node in cluster.nodes:
        cluster.serve("node", "--name", node, name=f"node-{node}")
    wait_for(lambda: len(cluster.ask("nodes")["nodes"]) == len(cluster.nodes), 120, pause_s=2)


def private_cluster(nodes, **options):
    # Under Slurm 24.11 only the node's name tells a daemon which cluster on this host is its own.
    return Cluster(nodes=nodes, prefix=f"c{secrets.token_hex(4)}n", **options)


def simulate(cluster):
    (cluster.folder / "simulate.py").write_text(SIMULATE)
    command = f"exec {sys.executable} simulate.py $(date +%s.%N)"
    return cluster.sbatch("-t1", "--job-name=simulate", command=command)


def story(mode, nodes, *runtimes_s):
    """Teaches the program, then returns what became of one job of each length.

    Where the hook acts, a job that checkpoints comes last.
    """
    with private_cluster(nodes) as cluster:
        (cluster.folder / "digest.py").write_text(DIGEST)
        for seconds in LESSONS_S + runtimes_s:
            with (cluster.folder / f"{seconds}.dat").open("wb") as file:
                file.truncate(seconds * BYTES_A_SECOND)
        # On a loaded machine, lessons this short can mislead the first forecasts of a long job.
        install(cluster, mode, extend='early_from = "100%"\n')
        teach(cluster)
        jobs = [digest(cluster, seconds) for seconds in runtimes_s]
        jobs += [simulate(cluster)] if mode == "act" else []
        return endings(cluster, jobs)


def first_lammps_jobs(*runtimes_s):
    """They run side by side, so none has an earlier run to go by."""
    needs.program("lmp")
    with private_cluster(1) as cluster:
        (cluster.folder / "melt.in").write_text(MELT)
        (cluster.folder / "pace.sh").write_text(PACE)
        install(cluster, "act")
        return endings(cluster, [melt(cluster, seconds) for seconds in runtimes_s])


def endings(cluster, jobs):
    wait_for(lambda: not cluster.run("squeue", "-h"), 200, pause_s=2)
    ended = ("completed", "timeout")
    wait_for(lambda: all(map(ended.__contains__, states(cluster, jobs))), pause_s=4)
    rows, decisions = listed(cluster), cluster.ask("decisions")["decisions"]
    return [
        {
            "slurm": (cluster.field(job, "State"), cluster.field(job, "TimeLimit")),
            "comment": cluster.field(job, "admin_comment"),
            "row": rows[job],
            "decisions": [each for each in decisions if each["job"] == job],
            "explained": " ".join(cluster.lastlap("explain", job).split()),
            "saved": [file.read_text() for file in cluster.folder.glob("*.cpt")],
        }
        for job in jobs
    ]


def states(cluster, jobs):
    rows = listed(cluster)
    return [rows[job]["state"] for job in jobs]


def extensions(job):
    return [each["applied"] for each in job["decisions"] if each["action"] == "extend"]


@pytest.fixture(scope="module")
def stories():
    """Each has a cluster of its own, and they run side by side."""
    with ThreadPoolExecutor() as pool:
        yield {
            "acting": pool.submit(story, "act", 2, 100, 180),
            "observing": pool.submit(story, "observe", 1, 100),
            "lammps": pool.submit(first_lammps_jobs, 72, 240),
        }


def test_a_nearly_finished_job_is_saved_a_hopeless_one_times_out_and_a_checkpoint_is_reached(
    stories,
):
    saved, hopeless, carried = stories["acting"].result()
    (observed,) = stories["observing"].result()
    print(saved["explained"], hopeless["explained"], observed["explained"], sep="\n\n")
    print(carried["explained"])

    assert saved["slurm"] == ("COMPLETED", "2:00")
    assert extensions(saved) == [True]
    assert "requested_s=60" in saved["comment"]

    assert hopeless["slurm"] == ("TIMEOUT", "1:00")
    assert extensions(hopeless) == []
    assert (hopeless["decisions"][-1]["action"], hopeless["decisions"][-1]["cause"]) == (
        "refuse",
        "forecast",
    )

    changes = [
        (d["action"], d["cause"], d["after_s"]) for d in carried["decisions"] if d["applied"]
    ]
    assert changes == [("extend", "checkpoint", 120), ("end", "checkpoint", 60)]
    assert carried["slurm"] == ("TIMEOUT", "1:00")
    assert int(carried["saved"][0]) >= 3

    assert observed["slurm"] == ("TIMEOUT", "1:00")
    assert extensions(observed) == [False]
    assert observed["comment"] == "(null)"

    for job, state in ((saved, "completed"), (hopeless, "timeout"), (observed, "timeout")):
        assert (job["row"]["state"], job["row"]["app"]) == (state, "digest.py")
        assert job["row"]["windows"] > 0
        assert job["decisions"][-1]["reason"] in job["explained"]


def test_the_first_lammps_job_is_extended_if_slightly_over_and_refused_if_far_over(stories):
    saved, hopeless = stories["lammps"].result()
    print(saved["explained"], hopeless["explained"], sep="\n\n")

    assert saved["slurm"] == ("COMPLETED", "2:00")
    assert extensions(saved) == [True]
    assert "of 7,200, from the run commands in the LAMMPS deck" in saved["explained"]

    assert hopeless["slurm"] == ("TIMEOUT", "1:00")
    assert extensions(hopeless) == []
    refusal = hopeless["decisions"][-1]
    assert (refusal["action"], refusal["cause"]) == ("refuse", "forecast")
    assert "of 24,000, from the run commands in the LAMMPS deck" in hopeless["explained"]
