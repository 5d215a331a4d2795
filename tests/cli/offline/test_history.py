"""`history` and `replay`, the commands that read an accounting log."""

import json
import time

import pytest

from tests.cli.rig import Rig, cli, initialised

HEADER = "JobID|User|State|Submit|Start|Elapsed|Timelimit|NCPUS|JobName\n"


def row(number, name="sim", state="COMPLETED", elapsed="00:10:00", origin=1_790_000_000):
    start = origin + 500 * number
    return f"{number}|u1|{state}|{start - 9}|{start}|{elapsed}|{1 + number % 2}:00:00|2|{name}\n"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "sacct.txt"
    hostile = row(1, "=cmd\x1b[2J")
    path.write_text(HEADER + hostile + "torn|row\n" + row(2, state="TIMEOUT", elapsed="01:00:20"))
    return path


def test_show_gives_the_attempts_and_the_line_of_each_bad_row(lastlap, log):
    done = lastlap("history", "show", log, "--json")
    result = json.loads(done.stdout)
    assert result["jobs"][1] == {
        "id": "2",
        "user": "u1",
        "name": "sim",
        "outcome": "timeout",
        "requested_s": 3600,
        "runtime_s": 3620,
        "submit": 1_790_000_991,
        "start": 1_790_001_000,
        "cores": 2,
    }
    assert result["skipped"] == 1
    assert done.stderr == f"lastlap: skipped {log}, line 3: it has 2 fields, not 9\n"


def test_a_jobs_name_stays_text_and_the_csv_can_be_read_back(lastlap, log, tmp_path):
    assert "=cmd\\x1b[2J" in lastlap("history", "show", log).stdout
    text = lastlap("history", "show", log, "--csv").stdout
    assert ",'=cmd\\x1b[2J," in text
    (tmp_path / "again.csv").write_text(text)
    assert lastlap("history", "show", tmp_path / "again.csv", "--csv").stdout == text


def test_a_pipe_or_a_folder_of_logs_reads_like_a_file(lastlap, log, tmp_path):
    piped = lastlap("history", "show", "-", "--csv", input=log.read_text())
    assert piped.stdout == lastlap("history", "show", tmp_path, "--csv").stdout
    assert piped.stdout.count("\n") == 3


def test_importing_twice_adds_nothing(log, tmp_path):
    # These names make a chunk too large for one message.
    name, lately = "\U0001f600" * 250, int(time.time()) - 30 * 86400
    log.write_text(HEADER + "".join(row(n, name, origin=lately) for n in range(2500)))
    with Rig(tmp_path) as rig:
        results = [rig.ask("history", "import", log) for _ in range(2)]
    assert [(each["added"], each["known"]) for each in results] == [(2500, 0), (0, 2500)]


def test_an_import_can_use_a_personal_key(log, tmp_path, monkeypatch):
    with Rig(tmp_path) as rig:
        cli("keys", "add", "admin", "dora", "-o", tmp_path / "dora", "--config", rig.path)
        rig.controller.server.reload_keys()
        (rig.config.keys / "admin.secret").unlink()
        monkeypatch.setenv("LASTLAP_KEYS", str(tmp_path / "dora"))
        assert rig.ask("history", "import", log)["added"] == 2


def test_an_import_without_outcomes_says_what_is_missing(lastlap, log, tmp_path):
    log.write_text("JobID|Start|Elapsed\n1|1790000000|00:01:00\n")
    done = lastlap("history", "import", log, "--config", initialised(tmp_path / "etc"))
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "State column" in done.stderr


def test_the_replay_summary_compares_the_cases_and_states_its_assumptions(lastlap, log):
    text = " ".join(lastlap("replay", log).stdout.split())
    assert "Jobs that hit their limit: 1, with 2 core-hours (86% of all)" in text
    for phrase in (
        "Without lastlap",
        "A flat grace for all",
        "LANL CM-5",
        "--scheduler slurm-lift",
    ):
        assert phrase in text


def test_a_replay_of_a_log_without_cores_says_so(lastlap, log):
    log.write_text(log.read_text().replace("NCPUS", "Priority"))
    assert "add AllocCPUS" in lastlap("replay", log).stdout


def test_a_replay_takes_the_scheduler_and_the_cap_from_the_sites_settings(lastlap, log, tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('scheduler = "pbs"\n[extend]\nmax_extension = "10m"\n')
    result = json.loads(lastlap("replay", log, "--config", site, "--json").stdout)
    assert "--scheduler pbs" in str(result["assumptions"])
    assert "over 10m more" in str(result["assumptions"])


def test_a_replay_without_a_configuration_has_the_settings_that_init_writes(lastlap, tmp_path):
    arguments = ["replay", busy_log(tmp_path), "--extend", "forecast", "--scheduler", "pbs"]
    plain = json.loads(lastlap(*arguments, "--json").stdout)
    site = initialised(tmp_path / "etc")
    assert plain == json.loads(lastlap(*arguments, "--config", site, "--json").stdout)
    assert plain["early_jobs"] > 0 and "Realistic forecasts err" in plain["assumptions"][-1]


def test_the_lines_of_configuration_in_a_summary_give_the_figures_beside_them(tmp_path):
    log, site = busy_log(tmp_path), tmp_path / "site.toml"
    site.write_text('scheduler = "pbs"\n[extend]\nmax_delay = "90s"\n')
    text = cli("replay", log, "--config", site).out
    alternatives = json.loads(cli("replay", log, "--config", site, "--json").out)["alternatives"]
    assert len({each["figures"]["saved_core_hours"] for each in alternatives}) >= 4
    for each in alternatives:
        assert each["config"] in text
        site.write_text(f'scheduler = "pbs"\n{each["config"]}\n')
        one = json.loads(cli("replay", log, "--config", site, "--extend", "forecast", "--json").out)
        assert one.items() >= each["figures"].items()


def busy_log(folder):
    """Every other job is killed for time."""
    row = "{0} {1} 0 {2} {3} -1 -1 {3} {4} -1 1 1 1 1 1 1 -1 -1\n"
    rows = [row.format(n, 1500 * n, 3600 - n % 2 * 900, 1 + n % 3, 3600) for n in range(1, 200)]
    path = folder / "busy.swf"
    path.write_text("; MaxProcs: 5\n" + "".join(rows) + row.format(200, 10**6, 10, 1, 86_400))
    return path


def test_one_replayed_case_gives_the_waits_as_json(lastlap, log):
    done = lastlap("replay", log, "--predictor", "last2", "--order", "sjbf", "--procs", 2, "--json")
    result = json.loads(done.stdout)
    assert (result["jobs"], result["mean_wait_s"], result["max_wait_s"]) == (2, 50, 100)
    assert result["mean_bounded_slowdown"] == pytest.approx((1 + 3700 / 3600) / 2)


def test_an_import_warns_of_a_form_in_which_a_name_can_forge_a_row(log, tmp_path):
    with Rig(tmp_path) as rig:
        assert "sacct --json" in cli("history", "import", log, "--config", rig.path).err
        log.write_text(log.read_text().replace("|", "|58203917|"))
        assert "sacct --json" not in cli("history", "import", log, "--config", rig.path).err
