"""Snakemake, submitit and Apptainer on a live cluster. `make test-clients` installs them."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import needs
from tests.plugin.slurm import test_end_to_end as end_to_end
from tests.plugin.stage import wait_for

pytestmark = [pytest.mark.live, pytest.mark.timeout(900)]

FILES = Path(__file__).parent / "clients"
SETTINGS = '[hook]\ncycle = "5s"\n[end]\nmode = "act"\n'
SLURM_CLIENTS = ("sbatch", "srun", "squeue", "scontrol", "scancel", "sinfo", "sacct", "sacctmgr")


@pytest.fixture(scope="module")
def cluster():
    for program in ("snakemake", "apptainer", "lmp", "perl"):
        needs.program(program)
    with end_to_end.private_cluster(2) as cluster:
        shutil.copytree(FILES, cluster.folder, dirs_exist_ok=True)
        (cluster.folder / "melt.in").write_text(end_to_end.MELT)
        (cluster.folder / "pace.sh").write_text(end_to_end.PACE)
        pin_configuration(cluster)
        for name in ("XDG_CACHE_HOME", "APPTAINER_CONFIGDIR", "APPTAINER_CACHEDIR"):
            cluster.env[name] = str(cluster.folder / "cache")
        cluster.env |= dict(each.split("=") for each in end_to_end.ONE_PROCESS.split())
        cluster.initialise("--mode", "act", "--max-extension", "2m", settings=SETTINGS)
        # These limits are minutes, so the usual 30 s between windows would be a large share.
        config = Path(cluster.env["LASTLAP_CONFIG"])
        config.write_text(config.read_text().replace("[node]\n", '[node]\ncruise = "5s"\n', 1))
        end_to_end.serve(cluster)
        yield cluster


def pin_configuration(cluster):
    """Snakemake drops SLURM_CONF before it calls srun, which would then ask DNS for a cluster."""
    folder = cluster.folder / "bin"
    folder.mkdir()
    for name in SLURM_CLIENTS:
        command = f'SLURM_CONF={cluster.env["SLURM_CONF"]} exec {needs.program(name)} "$@"'
        (folder / name).write_text(f"#!/bin/sh\n{command}\n")
        (folder / name).chmod(0o755)
    cluster.env["PATH"] = f"{folder}:{cluster.env['PATH']}"


def client(cluster, *command):
    done = subprocess.run(
        command, cwd=cluster.folder, env=cluster.env, capture_output=True, text=True, timeout=780
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def outcome(cluster, job):
    """What became of the job, once the controller too has seen it end."""
    ended = ("completed", "timeout", "failed")
    wait_for(lambda: cluster.field(job, "State").lower() in ended, 480, pause_s=3)
    wait_for(lambda: cluster.ask("explain", job)["state"] in ended, pause_s=3)
    print(cluster.lastlap("explain", job))
    made = [each for each in cluster.ask("decisions")["decisions"] if each["job"] == job]
    return cluster.ask("explain", job) | {
        "changes": [d["action"] for d in sorted(made, key=lambda d: d["serial"]) if d["applied"]]
    }


def run_snakemake(cluster):
    client(
        cluster,
        *("snakemake", "--executor=slurm", "--jobs=3", "--retries=1", "--slurm-no-account"),
        *("--slurm-status-command=squeue", "--seconds-between-status-checks=3"),
    )
    jobs = {}
    for line in cluster.run("squeue", "-h", "-t", "all", "-S", "i", "-o", "%k %i").splitlines():
        comment, job = line.split()
        if comment.startswith("rule_"):
            jobs.setdefault(comment, []).append(outcome(cluster, job))
    return jobs


def run_submitit(cluster):
    python = Path(needs.program("snakemake")).with_name("python")
    jobs = json.loads(client(cluster, python, "submit.py").splitlines()[-1])
    return {name: outcome(cluster, job) | result for name, (job, result) in jobs.items()}


def run_apptainer(cluster):
    """The image has this host's Perl, and a program and an input at paths that the host lacks."""
    root, perl = cluster.folder / "root", needs.program("perl")
    for folder in ("proc", "sys", "dev", "tmp", "etc", "opt/solver"):
        (root / folder).mkdir(parents=True)
    for program in (perl, "/bin/sh"):
        libraries = re.findall(r"/\S+", client(cluster, "ldd", program))
        client(cluster, "cp", "--parents", "--dereference", program, *libraries, root)
    shutil.copy(FILES / "solve.pl", root / "opt/solver")
    with (root / "opt/solver/mesh.dat").open("wb") as file:
        file.truncate(20_000_000)
    client(cluster, "apptainer", "build", "solver.sif", root)
    start = "apptainer exec --userns --containall solver.sif"
    solve = f"{start} {perl} /opt/solver/solve.pl /opt/solver/mesh.dat"
    jobs = [
        cluster.sbatch("-t2", "--output=%j.out", command=f"{solve} $(sh left.sh {seconds})")
        for seconds in (160, 900)
    ]
    return [outcome(cluster, job) for job in jobs]


@pytest.fixture(scope="module")
def runs(cluster, request):
    """Those that the chosen tests need, side by side."""
    chosen = " ".join(item.name for item in request.session.items)
    every = {"snakemake": run_snakemake, "submitit": run_submitit, "apptainer": run_apptainer}
    with ThreadPoolExecutor() as pool:
        yield {name: pool.submit(run, cluster) for name, run in every.items() if name in chosen}


def test_a_snakemake_task_is_named_after_its_program_extended_and_learned_by_rule(cluster, runs):
    (saved,) = runs["snakemake"].result()["rule_melt_wildcards_near"]
    assert (saved["state"], saved["app"], saved["requested_s"]) == ("completed", "lmp", 120)
    assert saved["changes"][0] == "extend"
    assert "snakemake:melt" in cluster.ask("models")["learned"]


def test_a_hopeless_snakemake_task_times_out_and_is_retried_with_its_longer_runtime(runs):
    first, second = runs["snakemake"].result()["rule_melt_wildcards_far"]
    assert (first["state"], first["limit_s"], first["changes"]) == ("timeout", 120, [])
    assert "in the LAMMPS deck" in json.dumps(first["forecast"]["sources"])
    assert (second["state"], second["requested_s"]) == ("completed", 240)


def test_a_submitit_job_is_extended_before_its_signal_and_finishes_in_one_run(cluster, runs):
    job = runs["submitit"].result()["near"]
    assert (job["state"], job["app"], job["runs"]) == ("completed", "submitit", 1)
    assert job["changes"][0] == "extend"
    assert "submitit:near" in cluster.ask("models")["learned"]


def test_an_extended_submitit_job_that_slows_still_gets_its_signal_and_requeues_itself(runs):
    job = runs["submitit"].result()["slowing"]
    assert (job["state"], job["runs"], job["timed_out"]) == ("completed", 2, True)
    assert job["first_run_s"] > 120
    assert "end" not in job["changes"]
    assert (job["changes"][0], job["changes"][-1], job["limit_s"]) == ("extend", "restore", 120)


def test_a_job_in_apptainer_is_named_after_its_program_and_extended_only_if_that_saves_it(runs):
    saved, hopeless = runs["apptainer"].result()
    assert (saved["state"], saved["app"], saved["changes"][0]) == (
        "completed",
        "solve.pl",
        "extend",
    )
    assert (hopeless["state"], hopeless["app"], hopeless["changes"]) == ("timeout", "solve.pl", [])
