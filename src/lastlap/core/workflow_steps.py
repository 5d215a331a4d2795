"""Names the step of a Nextflow or Snakemake pipeline that a job is a task of.

A task's name also holds its sample or its number, and its program may be a wrapper, or one that
several steps run. Only the step says which earlier jobs did the same work.
"""

import re

from lastlap.core.jobs import Job

#: The program of every job that submitit starts, and the name that such a job has by default.
SUBMITIT = "submitit"
_BY_NAME = {
    # Under PBS the brackets are dropped, and then the process cannot be told from its tag.
    "nextflow": re.compile(r"nf-([\w:.-]{1,100}?)[_ ]\(", re.ASCII),
    "snakemake": re.compile(r"snakejob\.([\w-]{1,100})\.[\w-]+\.sh$", re.ASCII),
}
#: Snakemake's executor for Slurm gives one name to all the jobs of a run.
_RULE_COMMENT = re.compile(r"rule_(\w{1,100}?)(?:_wildcards_|$)", re.ASCII)


def step_of(job: Job) -> str:
    """Such as `nextflow:ALIGN`; empty for a job that is no task of a workflow."""
    if job.step:
        return job.step
    for engine, pattern in _BY_NAME.items():
        if found := pattern.match(job.name):
            return f"{engine}:{found[1]}"
    return ""


def kind_of(job: Job, app: str) -> str:
    """Its step, or else its program. Only their names tell submitit's functions apart."""
    if app == SUBMITIT != job.name:
        return f"{SUBMITIT}:{re.sub('[0-9]', '', job.name)[:100]}"
    return step_of(job) or app


def step_in_comment(comment: str) -> str:
    found = _RULE_COMMENT.match(comment)
    return f"snakemake:{found[1]}" if found else ""
