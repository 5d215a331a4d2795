import pytest

from lastlap.progress.epochs import epoch_channels
from tests.paced import forecast_at, paced, with_channel
from tests.progress.looks import job_with, play


def training(epochs, epoch_s):
    """It prints each epoch as it ends, and never their total."""
    profile = paced(epochs * epoch_s, hangs_at=0.01, spins=True, sized=False)
    profile = with_channel(profile, "epochs", lambda share: int(share * epochs + 1e-9))
    return with_channel(profile, "epochs-moved-s", lambda s: int(s * epochs + 1e-9) * epoch_s)


def progress_of(forecast):
    return next(source for source in forecast.sources if source.source == "progress")


def test_a_slower_run_is_expected_to_last_as_many_epochs_as_earlier_ones():
    earlier = [training(20, epoch_s) for epoch_s in (10, 14, 22, 30)]
    forecast = forecast_at(training(20, 100), 0.8, earlier)
    assert forecast.remaining_s() == pytest.approx(400, rel=0.2)
    assert "16 epochs are compared with those of 4 finished runs" in progress_of(forecast).says


def test_runs_at_its_own_speed_count_for_more():
    earlier = [training(*each) for each in [(10, 10), (10, 11), (40, 100), (40, 105)] * 2]
    slow, quick = (forecast_at(training(40, s), 0.2, earlier).remaining_s() / s for s in (100, 10))
    assert slow == pytest.approx(32, rel=0.2) and quick < 5


@pytest.mark.parametrize("earlier", [[], [20], [5, 5, 5], [20, 40, 80]])
def test_epochs_say_nothing_without_runs_that_came_as_far_and_agree(earlier):
    runs = [training(epochs, 10) for epochs in earlier]
    assert not progress_of(forecast_at(training(20, 10), 0.8, runs)).answered


def test_epochs_are_counted_from_what_was_printed_by_then():
    job = job_with()
    play(job, [f"Epoch {n} loss {1 / (n + 2):.3f}\n" for n in range(8)])
    assert job.epochs == {"epochs": 7, "epochs-moved-s": 8}
    assert epoch_channels(job.numbers(), 4.5) == {"epochs": 3, "epochs-moved-s": 4}
    play(job, [f"Epoch {n} loss 0.5\n" for n in range(3)], start_s=9)
    assert job.epochs["epochs"] is None
