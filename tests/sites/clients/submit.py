"""Runs two jobs through submitit, and prints their ids and results."""

import json
import subprocess
import time
import zlib
from pathlib import Path

import submitit


def seconds_until(age_s):
    return int(subprocess.check_output(["sh", "left.sh", str(age_s)]))


class Training:
    """It would end at 115 s: within its limit, but after its signal."""

    def __init__(self, slows):
        self.slows, self.runs, self.first_run_s = slows, 0, None

    def __call__(self):
        self.runs += 1
        steps = seconds_until(115) if self.runs == 1 else 2
        due = time.time()
        for step in range(1, steps + 1):
            due += 12 if self.slows and self.runs == 1 and step > steps - 25 else 1
            while time.time() < due:
                zlib.compress(bytes(1_000_000))
                time.sleep(0.1)
            print(f"LASTLAP_PROGRESS {step} {steps}")
        log = Path(submitit.JobEnvironment().paths.stdout).read_text()
        timed_out = "Job has timed out" in log
        return {"runs": self.runs, "first_run_s": self.first_run_s, "timed_out": timed_out}

    def checkpoint(self):
        self.first_run_s = -seconds_until(0)
        return submitit.helpers.DelayedSubmission(self)


jobs = {}
for name in ("near", "slowing"):
    executor = submitit.AutoExecutor("submitit", cluster="slurm")
    executor.update_parameters(
        name=name, timeout_min=2, slurm_signal_delay_s=20, slurm_comment="lastlap:signal=20"
    )
    jobs[name] = executor.submit(Training(slows=name == "slowing"))
print(json.dumps({name: (job.job_id, job.result()) for name, job in jobs.items()}))
