import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from lastlap.core.profile_files import write_profile
from lastlap.core.profiles import Profile
from lastlap.core.series import Series
from tests.cli.rig import cli

PERF = Path(__file__).parents[2] / "training/profile_import/perf"


def test_an_imported_table_shows_its_totals_and_its_late_change(lastlap, tmp_path):
    table = tmp_path / "counts.csv"
    table.write_text("instructions,page-faults\n" + "9000,10\n" * 95 + "100,5000\n" * 5)
    path = lastlap("profile", "import", table, "--app=a", "--period=200ms", "-o", tmp_path).stdout
    shown = json.loads(lastlap("profile", "show", path.strip(), "--json").stdout)
    assert (shown["samples"], shown["duration_s"]) == (100, 20)
    assert shown["totals"] == {"instructions": 855_500, "page-faults": 25_950}
    assert shown["last_phase"] == {"start_s": pytest.approx(19), "origin": "change"}


def test_one_bad_file_costs_one_line_and_the_others_are_imported(lastlap, tmp_path):
    files = [PERF / name for name in ("attach.csv", "error.no-such-pid.txt", "attach.jsonl")]
    done = lastlap("profile", "import", *files, "--app", "bursty", "-o", tmp_path)
    assert done.returncode == 1
    assert [line.count("error.no-such-pid.txt") for line in done.stderr.splitlines()] == [1]
    assert sorted(done.stdout.split()) == sorted(map(str, tmp_path.iterdir()))
    assert len(done.stdout.split()) == 2


def test_show_adds_up_ranks_and_keeps_names_from_steering_the_terminal(lastlap, tmp_path):
    ranks = tuple(
        Series(f"rank{rank}", ("task-clock", "rss-bytes"), (0, 1, 2), ((0, 0), (9, 700), (600, 5)))
        for rank in range(2)
    )
    profile = Profile(app="a\x1b[2J", outcome="timeout", duration_s=2, period_s=1, series=ranks)
    shown = " ".join(lastlap("profile", "show", write_profile(profile, tmp_path)).stdout.split())
    assert "task-clock 1,200 ms rss-bytes 1,400 peak" in shown
    assert "last phase none" in shown
    assert "\x1b" not in shown


def test_running_out_of_memory_is_one_line(monkeypatch):
    monkeypatch.setattr("lastlap.cli.offline.profile.read_profile", Mock(side_effect=MemoryError))
    assert (
        cli("profile", "show", "big").err == "lastlap: there is not enough memory for this input\n"
    )
