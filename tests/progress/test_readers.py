import pytest

from lastlap.core.errors import FormatError, LastlapError
from lastlap.progress.decks import INPUT_CHARS, MAX_FETCHES, STDIN
from lastlap.progress.job import JobProgress
from lastlap.progress.reader_files import SHIPPED, load_readers
from tests.progress.looks import READERS, job_with, last, play, shares

LAMMPS = "LAMMPS (2 Aug 2023)\n"
GROMACS = "  :-) GROMACS - gmx mdrun, 2023 (-:\n"


def thermo(*steps):
    return "   Time Step Temp\n" + "".join(f"  0.5 {step} 1.44\n" for step in steps)


def gromacs(nsteps, step, header=""):
    rows = f"           Step           Time\n {step:14} {step / 500:14.5f}\n"
    return f"{GROMACS}   nsteps                         = {nsteps}\n{header}{rows}"


def counts(belief):
    return belief and (belief.done, belief.total, belief.cap)


@pytest.mark.parametrize(
    ("deck", "total"),
    [
        ("run 400\n#run 9000\nrun 600 # production\n", 1000),
        ("variable n equal 250\nrun ${n}\nrun $n\n", 500),
        ("variable a equal 100+100\nvariable b equal 2*${a}+v_a\nrun $b\n", 600),
        ('variable t equal "2/0.004"\nrun $(round(v_t))\n', 500),
        ("variable n equal 1e3\nrun $n\nvariable n equal 2^8\nrun $n\n", 1256),
        ("variable given index 5\nrun ${given}\n", 700),
        ("run 100\nvariable i loop 4\nlabel a\nrun 200\nnext i\njump SELF a\nrun 50\n", 950),
        ("include more.in\nrun 100\n", 400),
        ("run 2000 upto\n", 2000),
        ("variable n equal v_n+v_n\nrun $n\n", None),
        (f"variable n equal {'-' * 190}v_n\nrun $n\n", None),
        ("run 500\nrun ${missing}\n", None),
        ("label a\nrun 500\njump SELF a\n", None),
        ("run 500\n" + "# padding\n" * INPUT_CHARS + "run 500\n", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_lammps_deck_gives_the_sum_of_its_runs(deck, total):
    files = {"melt.in": deck, "more.in": "run 300\n"}
    job = job_with(command="lmp -var given 700 -in melt.in", files=files)
    belief = play(job, [LAMMPS + thermo(0, 100)])[-1].reader
    assert counts(belief) == (total and (100, total, False))


def test_lammps_steps_add_up_over_a_restart_a_minimisation_and_a_reset():
    pieces = [
        LAMMPS + "minimize 0 0 100 100\n" + thermo(5000, 5040),
        "run 200\n" + thermo(5040, 5140),
        " 0.5 5240 1.44\nreset_timestep 90000\nrun 600\n" + thermo(90000, 90200),
        " 0.5 90600 1.44\n",
    ]
    course = play(job_with(inputs={STDIN: "run 200\nrun 600\n"}), pieces)
    assert shares(course, "reader") == [None, 1 / 8, 4 / 8, 1]


@pytest.mark.parametrize(
    ("text", "options", "right"),
    [
        (gromacs(1000, 700, "  step:                  600\n"), {}, (100, 400, False)),
        (gromacs(1000, 5100, "   init-step  = 5000\n"), {}, (100, 1000, False)),
        (gromacs(1000, 100, "   integrator = steep\n"), {}, (100, 1000, True)),
        (gromacs(-1, 100), {}, None),
        (
            gromacs(9, 100, "Overriding nsteps with value passed on the command line: 400 steps\n"),
            {},
            (100, 400, False),
        ),
        (
            "Info: NUMBER OF STEPS  0\nTCL: Minimizing for 200 steps\nENERGY:  100  1.0\n",
            {
                "command": "namd3 +p8 a.conf",
                "files": {"a.conf": "set n 400\nminimize 200\nrun [expr $n*2]\n"},
            },
            (100, 1000, False),
        ),
        (
            "Info: NUMBER OF STEPS  900\nInfo: FIRST TIMESTEP  500\nENERGY:  600  1.0\n",
            {},
            (100, 400, False),
        ),
        (
            '#"Progress (%)","Step","Time Remaining"\n12.5%,1000,0:30\n',
            {},
            (12.5, 100, False),
        ),
        (
            '#"Step","Temperature (K)"\n1000,299.5\n',
            {"command": "python md.py --steps 8000"},
            (1000, 8000, False),
        ),
        (
            "   3 F= -.18E+03 E0= -.18E+03  d E =-.1E+01\n",
            {"files": {"INCAR": "IBRION = 2; NSW = 60 # relax\n"}},
            (3, 60, True),
        ),
        (
            "     nstep                     =  50\n     number of bfgs steps    =   0\n",
            {},
            (1, 50, True),
        ),
        (
            " MD_PAR| Number of time steps   40\n MD| Step number   101\n MD| Step number   102\n",
            {},
            (2, 40, False),
        ),
        (" Step number   5 out of a maximum of  100\n", {}, (5, 100, True)),
        (
            "* O   R   C   A *\nMax. no of cycles  MaxIter  .... 60\n"
            "* GEOMETRY OPTIMIZATION CYCLE 3 *\n",
            {},
            (3, 60, True),
        ),
        (
            "".join(f"<< Calculating on displaced geometry {k} (of 12) >>\n" for k in (3, 4, 1)),
            {},
            (4, 12, False),
        ),
        (
            "Create mesh for time = 2\nStarting time loop\nTime = 2.5s\nExecutionTime = 1 s\n",
            {"files": {"system/controlDict": "stop 4;\nstartTime 0;\nendTime $stop; // s\n"}},
            (0.5, 2, False),
        ),
        (
            "Timing for main: time 2024-03-01_00:00:00 on domain   1: 2.4 elapsed seconds\n",
            {
                "files": {
                    "namelist.input": "run_days = 0,\nstart_year = 2024, 2024\nstart_month = 02,\n"
                    "start_day = 28,\nend_year = 2024,\nend_month = 03,\nend_day = 03,\n"
                }
            },
            (48, 96, False),
        ),
        (
            "Epoch 3/6\n\x1b[1m10/20\x1b[0m \x1b[32m━━━\x1b[0m 2s - loss: 0.1\n"
            " 1/5 [=>.] - loss: 1\n",
            {},
            (0.5, 4, False),
        ),
        (
            "Epoch 0:  50%|#| 5/10 [00:01, v_num=1]\nValidation DataLoader 0: 100%|#| 3/3 [\n",
            {"command": "python fit.py --trainer.max_epochs=5"},
            (0.5, 5, False),
        ),
        (
            "Total optimization steps = 1,200\nContinuing training from global step 200\n"
            "| 300/1200 [\n",
            {},
            (100, 1000, False),
        ),
        (
            "Running MCMC with 2 parallel chains...\n"
            "Chain 2 Iteration: 600 / 1000 [ 60%]  (Sampling)\n"
            "Chain 1 Iteration: 200 / 1000 [ 20%]  (Warmup)\n",
            {},
            (800, 2000, False),
        ),
        ("Chain 1: Iteration: 200 / 1000 [ 20%]  (Warmup)\n", {}, None),
        ("1 of 8 steps (12%) done\n" + gromacs(1000, 900), {}, (1, 8, False)),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_reader_gives_position_total_and_cap(text, options, right):
    assert counts(play(job_with(**options), [text])[-1].reader) == right


def test_a_file_that_is_rewritten_in_place_is_read_again():
    job = job_with()
    for age_s, done in enumerate((250, 500), 1):
        text = f"| Total steps :  1000 | Completed :  {done} | Remaining :  1\n| half a li"
        job.feed_output("mdinfo", text, age_s, rewritten=True)
        assert counts(job.beliefs(age_s).best) == (done, 1000, False)


def test_position_and_total_may_be_in_different_files():
    job = job_with()
    job.feed_output("OUTCAR", "   NSW    =     20\n   IBRION =      0\n", 1)
    job.feed_output("OSZICAR", "     5 T=   300. E= -.1E+03 F= -.1E+03 E0= -.1E+03\n", 1)
    assert counts(job.beliefs(1).best) == (5, 20, False)


def test_a_second_run_in_the_job_starts_a_revision():
    job = job_with()
    job.feed_output("nvt.log", gromacs(1000, 1000), 1)
    assert job.beliefs(1).best.share == 1
    job.feed_output("npt.log", gromacs(1000, 100), 2)
    assert (job.beliefs(2).best.share, job.beliefs(2).best.revision) == (0.1, 1)


def test_a_chemistry_log_is_not_guessed_from():
    pieces = [" Entering Gaussian System\n", *(f" {k} of 9 roots\n" for k in range(1, 5))]
    assert last(pieces) is None
    assert last(pieces[1:]).layer == "guessed"


def test_decks_are_asked_for_only_inside_the_folder_and_only_so_often():
    asked = []

    def fetch(name, most):
        asked.append(name)
        return "include /etc/passwd\ninclude ../up\ninclude self.in\n" * 3

    job = JobProgress(READERS, fetch=fetch)
    job.feed_arguments(["lmp", "-in", "self.in"], 0)
    play(job, [LAMMPS + thermo(0, 10)] * 100)
    assert set(asked) == {"self.in"} and len(asked) == MAX_FETCHES


SITE = """
name = "Tide"
detect = '^Tide model'
log = ['^hour (?P<hour>\\d+)', '^hours (?P<hours>\\d+)']
[[count]]
done = "hour"
total = "hours"
source = "the hours in Tide's log"
"""


def test_a_site_adds_readers_and_replaces_shipped_ones(tmp_path):
    (tmp_path / "tide.toml").write_text(SITE)
    assert len(load_readers(tmp_path)) == len(READERS) + 1 == 18
    (tmp_path / "tide.toml").rename(tmp_path / "gromacs.toml")
    readers = load_readers(tmp_path)
    assert "GROMACS" not in {reader.name for reader in readers}
    belief = last(["hours 8\nTide model\nhour 2\n"], readers=readers)
    assert (belief.share, belief.source) == (0.25, "the hours in Tide's log")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"Tide"', "Tide", "line 2"),
        ("detect", "detects", "unknown field `detects`"),
        ('total = "hours"', "", "missing required field `total`"),
        ('total = "hours"', 'total = "days"', "uses days, which no pattern"),
        ('total = "hours"', 'total = "hours +"', "is no formula"),
        ('total = "hours"', 'total = "open(hours)"', "cannot hold 'open"),
        ("^Tide model", "(Tide", "unterminated subpattern"),
        ("?P<hours>", "", "no named group"),
        ('"Tide"', '"Marée"', "Expected 1 to 60 ASCII characters - at `..name`"),
    ],
)
def test_a_bad_reader_is_refused_with_its_name_and_the_cause(tmp_path, old, new, cause):
    (tmp_path / "tide.toml").write_text(SITE.replace(old, new))
    with pytest.raises(FormatError, match=f"tide.toml is not a valid reader: .*{cause}"):
        load_readers(tmp_path)


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(LastlapError, match=r"cannot read .*absent"):
        load_readers(tmp_path / "absent")


def test_the_shipped_readers_are_ascii_so_that_a_node_loads_no_library_to_decode_them():
    texts = {path.name: path.read_bytes() for path in SHIPPED.glob("*.toml")}
    assert len(texts) == len(READERS)
    assert [name for name, text in texts.items() if not text.isascii()] == []
