import pytest

from tests.progress.looks import job_with, last, play, shares


def guessed(pieces, **options):
    belief = last(pieces, readers=(), **options)
    return belief and belief.share


@pytest.mark.parametrize(
    "line",
    [
        "{}% done\n",
        "progress: {}.0 %\r\n",
        "Fortschritt {},0%\n",
        "step {}/100, loss 0.31\n",
        "step {}/100 loss 0.31\n",
        "frame [ {} / 100 ]\n",
        "Rendered {} of 100 pixels\r",
        "{},000 out of 100,000 reads\n",
        "{0}%|████▌     | {0}/100 [00:04<00:05, 9.9it/s]\r",
        "\x1b[32m{}%\x1b[0m\n",
        "2026/12/25 07:00:{0} accuracy 9{0}% t={0}.0/100.0\n",
        "Evaluating: {}/100\n",
        "rank 0/4 step {}/100\n",
    ],
)
def test_a_rising_figure_is_believed(line):
    assert guessed([line.format(n) for n in (10, 20, 45)]) == pytest.approx(0.45)


@pytest.mark.parametrize(
    "line",
    [
        "accuracy: {}%\n",
        "{}% CPU\n",
        "12/{}/2026 started\n",
        "wrote out/{}/100/file\n",
        "{}0/100 over\n",
        "{}/0\n",
        "II{}%II\n",
        "50% always, {}\n",
        "Epoch 0: {}/100\n",
    ],
)
def test_other_figures_are_not(line):
    assert guessed([line.format(n) for n in (11, 20, 25, 28)]) is None


@pytest.mark.parametrize("values", [(10, 20), (50, 60, 55, 65, 52, 70, 75), (20, 60, 100, 10, 20)])
def test_a_figure_that_is_young_or_wanders_or_starts_again_is_not_believed(values):
    assert guessed([f"occupancy {n}%\n" for n in values]) is None


@pytest.mark.parametrize(
    ("before", "line", "after", "command"),
    [
        ("", "epoch {e1}/5 batch {b}/8\n", "", ""),
        ("", "Epoch [{e0}/5], Step [{b}/8]\n", "", ""),
        ("Fold {e1} of 5\n", "{p}%\n", "", ""),
        ("", "Epoch {e0}: {b}/8\n", "", "train --epochs 5"),
        ("Epoch {e1}/5\n", "train {b}/8\n", "test 1/3\ntest 2/3\ntest 3/3\n", ""),
    ],
)
def test_nested_loops_give_one_share(before, line, after, command):
    pieces = [
        (before * (b == 1) + line + after * (b == 8)).format(e0=e, e1=e + 1, b=b, p=12.5 * b)
        for e in range(5)
        for b in range(1, 9)
    ]
    course = play(job_with((), command), pieces)
    assert shares(course)[2:] == pytest.approx([k / 40 for k in range(3, 41)])


@pytest.mark.parametrize(
    ("before", "after"),
    [("file {}/5\n", ""), ("", "finished epoch {}/5\n")],
    ids=["before", "after"],
)
def test_an_outer_loop_is_found_when_the_inner_one_starts_again(before, after):
    pieces = [
        (before * (b == 1) + f"{b}/8\n" + after * (b == 8)).format(e)
        for e in range(1, 6)
        for b in range(1, 9)
    ]
    assert shares(play(job_with(()), pieces))[16:] == pytest.approx([k / 40 for k in range(17, 41)])


def test_a_step_that_counts_on_through_the_epochs_is_the_job():
    pieces = [f"epoch {step // 10} step {step}/100\n" for step in range(1, 36)]
    assert guessed(pieces) == 0.35


def test_a_second_stage_takes_over_from_a_finished_one_in_a_new_revision():
    stages = [f"loading {n}%\n" for n in (30, 60, 100)] + [f"solving {n}%\n" for n in (1, 2, 3)]
    belief = last(stages)
    assert (belief.share, belief.revision) == (0.03, 1)


def test_a_bar_of_the_start_up_is_forgotten():
    assert guessed([f"loading {n}%\n" for n in (30, 60, 90)] + ["working\n"] * 20) is None


def test_a_figure_is_found_in_a_burst():
    noise = "".join(f"residual {n} is 0.5\n" for n in range(900))
    assert guessed([f"task {k}/10\n{noise}" for k in range(1, 10)]) == 0.9


def test_the_sites_pattern_comes_first():
    lines = [f"T={n} END=50 ({n}%)\nother {n}%\n" for n in (5, 10, 20)]
    assert guessed(lines, patterns=[r"T=(?P<done>\S+) END=(?P<total>\S+)"]) == 0.4
    assert guessed([f"pct={n}\n" for n in (5, 10, 20)], patterns=[r"pct=(?P<percent>\d+)"]) == 0.2


@pytest.mark.parametrize(
    ("line", "command", "deck", "header"),
    [
        ("epoch {k} loss 0.3\n", "train --seed 77 --epochs 20", "", ""),
        ("iter={k}00 err=1e-3\n", "solve --num_steps=2000 --save-steps 900", "", ""),
        ("t = {k}.5e1\n", "", '{"nx": 640, "t_end": 220, "cfl": 0.4}', ""),
        ("time: {k}00\n", "", "nsteps = 8000\ndt = 0.25d0\n", ""),
        ("  {k}00  -3.1  0.2\n", "", "2000   ! number of steps\n64  ! cells\n", ""),
        ("{k}00 -- (-6.1) [-5.9]\n", "", "mcmc ngen=2000 nchains=4 samplefreq=100;", ""),
        ("{k}00\t-3.1\n", "", '<run chainLength="2000" preBurnin="900">', ""),
        ("0.5,{k}00,3\n", "", "", "Running for 2,000 steps\nenergy,step,size\n"),
        ("Sweep {k}\n", "", "", "Setting number of sweeps to 20\nWarmup sweeps: 30\n"),
    ],
)
def test_a_counter_is_paired_with_a_number_of_a_telling_name(line, command, deck, header):
    pieces = [header, *(line.format(k=k) for k in range(1, 6))]
    assert guessed(pieces, command=command, inputs={"deck": deck}) == pytest.approx(0.25)


def test_most_iterations_is_a_cap():
    assert last([f"iteration {k}\n" for k in range(5)], command="fit --max-iter 50").cap


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("step {}\n", "run --size 100"),
        ("step {}\n", "run --steps 3"),
        ("step {}\n", "run --epochs 100"),
        ("time {}\n", "run --end 100"),
    ],
    ids=["no name", "overshot", "another unit", "the wall clock"],
)
def test_a_number_that_does_not_fit_is_not_the_total(line, command):
    assert guessed([line.format(k) for k in range(1, 9)], command=command) is None


@pytest.mark.parametrize(
    ("name", "command"), [("out/ckpt_{}00.pt", "a --steps 2000"), ("{}0", "a --end-time 200")]
)
def test_numbered_files_show_progress_when_nothing_is_printed(name, command):
    job = job_with(command=command)
    for k in range(1, 6):
        job.feed_names([name.format(k), "slurm-991.out"], k)
    assert job.beliefs(5).best.share == 0.25


def test_a_figure_that_has_stopped_gives_way_to_a_named_counter_that_moves():
    pieces = [f"step {n}\n" + f"tuning {n}/200\n" * (n <= 40) for n in range(1, 61)]
    course = shares(play(job_with((), "sim --steps 100"), pieces))
    assert (course[39], course[49], course[59]) == pytest.approx((0.2, 0.5, 0.6))


@pytest.mark.parametrize("until", [40, 60])
def test_a_figure_that_is_slow_or_pauses_with_the_counter_stays(until):
    pieces = [f"step {n}\n" + f"block {n // 10}/20\n" for n in range(1, until)] + [""] * 15
    course = play(job_with((), "sim --steps 100"), pieces)
    assert {beliefs.best.total for beliefs in course[20:]} == {20}
