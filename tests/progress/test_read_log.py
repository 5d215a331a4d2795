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


def first_block(page, language):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_the_reader_in_the_manual_prints_what_the_manual_shows(tmp_path):
    (tmp_path / "tide.toml").write_text(first_block("progress.md", "toml"))
    (tmp_path / "tide.cfg").write_text("days = 2\n")
    (tmp_path / "log").write_text(first_block("progress.md", "text"))
    shown = first_block("progress.md", "console").partition("\n")[2]
    assert "hour 12 of 48" in shown
    assert cli("read-log", tmp_path / "log", "--readers", tmp_path).out.startswith(shown)


def test_the_reader_in_the_reference_follows_a_table_to_a_cap(tmp_path):
    (tmp_path / "flow.toml").write_text(first_block("reference/progress.md", "toml"))
    (tmp_path / "wing.in").write_text("iterations 400\ntolerance 1e-6\n")
    (tmp_path / "log").write_text("Flow solver\nIter Residual\n50 0.1\n100 0.01\n")
    words = ("--readers", tmp_path, "--command", "flow -i wing.in", "--json")
    read = json.loads(cli("read-log", tmp_path / "log", *words).out)["beliefs"]["reader"]
    assert (read["done"], read["total"], read["cap"]) == (100, 400, True)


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
