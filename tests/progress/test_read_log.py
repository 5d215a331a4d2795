import json
import re
from pathlib import Path

from tests.cli.rig import cli
from tests.progress.looks import CASES


def test_it_finds_the_deck_beside_the_log():
    done = cli("read-log", CASES / "s08-openfoam/log.solver")
    assert "time 1 of 1, from endTime in OpenFOAM's controlDict" in done.out
    assert done.status == 0 and done.out.split()[-3:] == ["100%", "100.0%", "reader"]


def test_it_takes_arguments_and_decks(tmp_path):
    (tmp_path / "log").write_text("step 1\nstep 2\nstep 3")
    (tmp_path / "deck").write_text("nsteps = 6\n")
    for option, total in ((["--command", "a --steps 12"], 12), (["--deck", tmp_path / "deck"], 6)):
        best = json.loads(cli("read-log", tmp_path / "log", *option, "--json").out)["beliefs"][
            "best"
        ]
        assert (best["done"], best["total"], best["layer"]) == (3, total, "guessed")


def test_the_reader_in_the_manual_works(tmp_path):
    page = (Path(__file__).parents[2] / "docs/progress.md").read_text()
    (tmp_path / "tide.toml").write_text(re.search("```toml\n(.*?)```", page, re.DOTALL)[1])
    (tmp_path / "tide.cfg").write_text("days = 2\n")
    (tmp_path / "log").write_text("Tide model 3.1\nhour 12 done\n")
    assert (
        "hour 12 of 48, from days" in cli("read-log", tmp_path / "log", "--readers", tmp_path).out
    )


def test_bad_input_gets_one_line(tmp_path):
    (tmp_path / "bad.toml").write_text("name = 1")
    log = CASES / "s01-gromacs.log"
    for words, cause in (
        ([tmp_path / "absent"], "cannot read"),
        ([log, "--readers", tmp_path], "bad.toml is not a valid reader"),
        ([log, "--pattern", "("], "progress pattern"),
    ):
        done = cli("read-log", *words)
        assert done.status != 0 and cause in done.err and not done.out
