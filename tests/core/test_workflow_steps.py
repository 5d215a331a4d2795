import pytest

from lastlap.core.jobs import Job
from lastlap.core.workflow_steps import kind_of, step_in_comment, step_of


@pytest.mark.parametrize(
    ("name", "comment", "step"),
    [
        ("nf-NFCORE_EAGER_BWA_(sample_7)", "", "nextflow:NFCORE_EAGER_BWA"),
        ("nf-fastqc_after_clipping_(a_(b))", "", "nextflow:fastqc_after_clipping"),
        ("nf-bwa_sample7", "", ""),
        ("snakejob.map_reads.12.sh", "", "snakemake:map_reads"),
        ("5f0c1c1e-2b6a", "rule_map_reads_wildcards_A_1", "snakemake:map_reads"),
        ("5f0c1c1e-2b6a", "rule_report", "snakemake:report"),
        ("train", "rule_of thumb", ""),
    ],
)
def test_the_step_is_named_without_the_task(name, comment, step):
    job = Job(id="1", raw_id="1", state="running", name=name, step=step_in_comment(comment))
    assert step_of(job) == step


@pytest.mark.parametrize(
    ("name", "app", "kind"),
    [
        ("train12", "submitit", "submitit:train"),
        ("submitit", "submitit", "submitit"),
        ("train", "lmp", "lmp"),
        ("snakejob.align.1.sh", "bwa", "snakemake:align"),
    ],
)
def test_submitits_jobs_are_told_apart_by_their_names(name, app, kind):
    assert kind_of(Job(id="1", raw_id="1", state="running", name=name), app) == kind
