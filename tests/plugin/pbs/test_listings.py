"""Every captured listing, through a qstat that replays it whatever is asked."""

import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError, LastlapError, UnreachableError
from lastlap.plugin.backends import default_config
from lastlap.plugin.pbs.adapter import Pbs
from lastlap.plugin.pbs.formats import read_section
from lastlap.plugin.subprocesses import Reply
from tests.plugin.pbs.fake import Piecewise, read_jobs

CAPTURED = Path(__file__).with_name("captured")
_LISTING = r"- `(\S+)`: `qstat (?:-[xt] )*-x?fw?\b.*?; exit (\d+)"
STATUS = {name: int(n) for name, n in re.findall(_LISTING, (CAPTURED / "INDEX.md").read_text())}
STATES = {
    "pending": "queued queued_top_job waiting held held_dependency held_no_walltime array_parent "
    "held_by_hook_failure array_subjob_queued",
    "running": "running running_v23.06 running_fw running_as_other_user running_soft_exceeded "
    "array_subjob_running rerun",
    "suspended": "suspended suspended_by_scheduler",
    "completing": "exiting",
    "completed": "finished_ok array_subjob_done",
    "failed": "finished_exit3",
    "cancelled": "finished_qdel finished_never_ran",
    "timeout": "finished_walltime_kill",
}


def captured(name):
    return os.fsdecode((CAPTURED / name).read_bytes())


class Replay(Piecewise):
    def __init__(self, out, status=0, err="", text=None):
        super().__init__(1, {})
        self.reply, self.text = Reply("qstat", status, out, err), text

    def run(self, program, *arguments):
        if program != "qstat":
            raise UnreachableError(f"cannot run {program}")
        return Reply("qstat", 0, self.text, "") if self.text and "-w" in arguments else self.reply


def snapshot(*reply, **options):
    return Pbs(default_config("pbs"), Replay(*reply, **options)).snapshot()


def replayed(name):
    err = captured(f"{name}.stderr") if (CAPTURED / f"{name}.stderr").exists() else ""
    return snapshot(captured(name), STATUS[name], err)


@pytest.mark.parametrize("name", STATUS)
def test_every_job_in_a_listing_is_read_and_a_failure_is_an_error(name):
    text = captured(name)
    ids = re.findall(r'^(?:Job Id: |\s+")(\d+(?:\[\d*\])?\.pbs1)(?:":|$)', text, re.MULTILINE)
    if not ids and name != "nojobs.json":
        with pytest.raises(LastlapError, match="qstat"):
            replayed(name)
        return
    seen = replayed(name)
    assert [job.id for job in seen.jobs] == ids
    assert [job.name for job in seen.jobs] == re.findall(r'Job_Name(?:":\s*"?| = )([^",\n]*)', text)
    assert bool(seen.unreadable) == bool(STATUS[name])
    assert seen.reservations is None and not seen.abilities


@pytest.mark.parametrize("state", STATES)
def test_both_forms_give_the_state_and_only_a_job_that_ran_has_a_start(state):
    for stem in STATES[state].split():
        for name in {f"{stem}.json", f"{stem}.txt"} & set(STATUS) or [stem]:
            (job,) = replayed(name).jobs
            assert job.state == state, name
            assert (job.start is None) == (state == "pending" or "never_ran" in name), name


def test_a_running_job_is_read_in_full():
    (job,) = replayed("running.json").jobs
    assert (job.user, job.account, job.partition) == ("alice", "acct1", "workq")
    assert (job.nodes, job.cores, job.limit_s, job.start) == (("pbs1",), 2, 3600, 1798176258)
    assert job.memory_mb == 100
    assert job.elapsed_s == 20, "the usage figure of 13 s is stale"


def test_top_jobs_reruns_and_long_or_missing_limits_are_read():
    (top,) = replayed("queued_top_job.json").jobs
    assert (top.planned_start, top.planned_nodes, top.eligible) == (1798176920, ("pbs1",), True)
    assert replayed("rerun.json").jobs[0].restarts == 1
    assert replayed("held.json").jobs[0].limit_s == 120 * 3600
    assert replayed("held_no_walltime.txt").jobs[0].limit_s is None
    assert replayed("running_soft_exceeded.json").jobs[0].estimate_s == 8


def test_a_long_suspension_is_not_counted_as_time_run():
    (job,) = snapshot(captured("running.json").replace("1798176278", "1798186278")).jobs
    assert job.elapsed_s == 13 + 120


@pytest.mark.parametrize("variable", ['"SHARD":0042', r'"PAT":"x\.y"', '"X":-.5e'])
def test_a_listing_on_one_line_is_repaired(variable):
    text = '{"Jobs":{"62.srv":{"job_state":"R","Variable_List":{%s}},"63.srv":{"job_state":"Q"}}}'
    assert [job.state for job in snapshot(text % variable).jobs] == ["running", "pending"]


@pytest.mark.parametrize("name", ["running.json", "running_v23.06.json"])
@given(st.text(st.characters(exclude_characters="\n")))
def test_nothing_in_the_environment_changes_what_is_read(name, junk):
    text = captured(name)
    assert read_jobs(text.replace('"Linux"', junk)) == read_jobs(text)


@given(st.integers(1, 11_000))
def test_a_listing_that_was_cut_short_never_passes_for_whole(length):
    try:
        seen = snapshot(captured("all.json")[:length])
    except FormatError:
        return
    assert seen.unreadable


@given(st.integers(0, 2000), st.text(max_size=8), st.sampled_from(["running.json", "running.txt"]))
def test_damage_anywhere_is_a_plain_error_at_worst(at, junk, name):
    text = captured(name)
    try:
        seen = snapshot(text[:at] + junk + text[at + 3 :])
    except LastlapError:
        return
    assert len(seen.jobs) + seen.unreadable >= 1


def test_one_broken_job_hides_no_other_and_text_is_tried_for_it():
    broken = captured("all.json").replace('"acct1"', '"acct1"{"')
    whole, seen = replayed("all.json"), snapshot(broken)
    assert (len(seen.jobs), seen.unreadable) == (len(whole.jobs) - 1, 1)
    broken = captured("running.json").replace('"acct1"', '"acct1"{"')
    assert [job.id for job in snapshot(broken, text=captured("running_fw.txt")).jobs] == ["2.pbs1"]


def test_a_qstat_without_json_is_read_as_text():
    seen = snapshot("", 2, "qstat: invalid option -- 'F'", text=captured("running.txt"))
    assert seen.jobs[0].limit_s == 3600


def test_a_line_break_in_a_value_cannot_pose_as_another_job():
    forged = captured("odd_env_newline.txt").replace(
        "\nl2", "\nJob Id: 2.pbs1\n    job_state = F\n"
    )
    seen = snapshot(captured("running.txt") + forged)
    assert ([job.id for job in seen.jobs], seen.unreadable) == (["21.pbs1"], 1)


def test_a_firm_limit_is_seen_behind_a_variable_with_a_line_break():
    text = captured("odd_env_function.txt").replace("},PBS_O_QUEUE", "},LASTLAP_FIRM=1,PBS_O_QUEUE")
    assert snapshot(text).jobs[0].firm


def test_repeated_keys_are_all_kept():
    text = '{"Server":{"a":{"max_queued":"[o:PBS_ALL=80]","max_queued":"[u:b=6]"}}}'
    assert read_section(text, "Server")["a"]["max_queued"] == "[o:PBS_ALL=80],[u:b=6]"


@pytest.mark.parametrize("text", ["<html>", "{}", '{"Jobs":[]}', "{" * 5000, '{"Server":{}}'])
def test_an_answer_that_is_no_listing_is_an_error(text):
    with pytest.raises(FormatError):
        snapshot(text)


@pytest.mark.parametrize(("name", "jobs"), [("", 6), ("_newlines", 10)])
def test_listings_from_other_sites_are_read(public_data, name, jobs):
    seen = snapshot((public_data / "pbs" / "aiida" / f"pbspro_qstat_f{name}.txt").read_text())
    assert (len(seen.jobs), seen.unreadable) == (jobs, 0)
    assert all(job.nodes and job.limit_s for job in seen.jobs if job.state == "running")


@pytest.mark.parametrize("name", ["odd_names_v23.06.json", "server_down.json"])
def test_the_command_needs_nothing_but_a_qstat(lastlap, tmp_path, name):
    qstat, path = tmp_path / "qstat", CAPTURED / name
    script = f"/bin/cat '{path}'; /bin/cat '{path}.stderr' >&2 2>/dev/null; exit {STATUS[name]}"
    qstat.write_text(f"#!/bin/sh\n{script}\n")
    qstat.chmod(0o755)
    environment = {"PATH": str(tmp_path), "PBS_CONF_FILE": os.devnull}
    done = lastlap("queue", "--scheduler", "pbs", "--json", env=environment)
    if STATUS[name]:
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert "cannot connect" in done.stderr
    else:
        assert "nan" in [job["name"] for job in json.loads(done.stdout)["jobs"]]
        assert "cannot read the server's settings" in done.stderr
