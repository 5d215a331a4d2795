import pytest
from msgspec.structs import replace

from lastlap.cli.operate.explain import summary
from lastlap.core.checkpoints import Checkpoints
from lastlap.core.errors import FormatError
from lastlap.core.profile_files import read_profiles, write_profile
from lastlap.core.wire.admin import AskEndings, AskExplanation, AskModels
from lastlap.core.wire.node import Report
from lastlap.daemon.controller.forecasts import cache
from lastlap.daemon.controller.jobs.completion import read_inbox
from lastlap.forecast.thinning import NEWEST, PAST
from tests.daemon.controller.site import Site, reread, windows_of
from tests.paced import paced, with_channel

MERGING = [paced(length_s, reads_until=0.01) for length_s in (10, 15, 20)]
LARGE = paced(60, reads_until=0.01)


def learned(site):
    return site.ask(AskModels()).learned


def test_completed_jobs_teach_the_forecast_of_the_next(site):
    site.teach(*MERGING)
    assert site.forecast(site.start(LARGE, 0.75)).remaining_s() == pytest.approx(15, abs=4)


@pytest.mark.parametrize("state", ["timeout", "failed", "cancelled"])
def test_a_run_that_did_not_finish_teaches_pace_nothing(site, state):
    site.teach(*MERGING, state=state)
    assert learned(site) == {}


def test_a_run_that_leaves_just_before_its_limit_is_not_a_natural_ending(site):
    site.teach(paced(100), limit_s=100.5, requested_s=100.5)
    assert learned(site) == {}
    site.teach(paced(100), limit_s=100.5, requested_s=90.0)
    assert learned(site) == {"packer": 1}


def test_a_run_whose_ending_was_not_seen_teaches_nothing(site):
    job = site.start(LARGE, 0.5)
    site.now += 30
    site.end(job)
    assert learned(site) == {}


def test_a_job_that_vanishes_has_an_unknown_outcome(site):
    job = site.start(LARGE, 1.0)
    site.show(gone=(job.attempt,))
    site.dispatcher.close_ended(site.now + 60)
    assert site.ask(AskExplanation(job.id)).job.state == "unknown"
    assert learned(site) == {}


def test_an_application_that_only_times_out_is_flagged(site):
    asked = {"limit_s": 60.0, "requested_s": 60.0}
    for name in ("first", "second"):
        site.teach(LARGE, state="timeout", name=name, **asked)
    assert site.forecast(site.start(LARGE, 0.9, **asked)).always_times_out
    assert not site.forecast(site.start(LARGE, 0.9, user="bob", **asked)).always_times_out


def test_a_job_of_a_chain_is_marked_and_gets_no_trial(site):
    asked = {"limit_s": 60.0, "requested_s": 60.0}
    site.teach(LARGE, LARGE, state="timeout", **asked)
    job = site.start(LARGE, 0.9, **asked)
    forecast = site.forecast(job)
    assert forecast.chained
    assert not forecast.always_times_out
    site.end(job, "timeout")
    assert "Chain" in summary(site.ask(AskExplanation(job.id)))
    endings = site.ask(AskEndings(since=0, until=site.now + 1)).endings
    assert [ending.chained for ending in endings] == [False, False, True]


def test_a_nodes_checkpoints_reach_the_forecast_and_explain(site):
    found = Checkpoints(reported=True, last_s=5.0, period_s=600.0, next_s=650.0)
    job = site.new_job()
    site.show(job)
    site.report(replace(w, checkpoints=found) for w in windows_of(LARGE, job, job.start, 0.5))
    assert site.forecast(job).checkpoints == found
    shown = summary(site.ask(AskExplanation(job.id)))["Checkpoints"]
    assert shown.startswith("reported, about every 10m")


def test_a_job_that_ends_between_two_snapshots_is_still_learned_once(site):
    job = site.new_job()
    site.report(windows_of(MERGING[0], job, job.start))
    site.end(job)
    site.show(replace(job, state="completed", end=job.start + 10, elapsed_s=10))
    assert learned(site) == {"packer": 1}
    assert len(site.dispatcher.attempts) == 0


def test_pace_runs_and_running_jobs_survive_a_restart(site):
    site.teach(*MERGING)
    job = site.start(LARGE, 0.75)
    before = site.forecast(job).remaining_s()
    site.restart()
    assert site.show().wants_full
    assert site.forecast(job).remaining_s() == pytest.approx(before, rel=0.15)


@pytest.mark.parametrize(
    ("node", "change"), [("n2", {}), ("n1", {"uid": 1001}), ("n1", {"began": 1.6e9})]
)
def test_a_window_from_another_node_user_or_attempt_is_not_joined(site, node, change):
    job = site.new_job()
    site.show(job)
    site.report([replace(w, **change) for w in windows_of(LARGE, job, job.start, 0.2)], node)
    assert site.windows(job) == 0


def test_late_and_repeated_windows_change_nothing(site):
    site.teach(*MERGING)
    job = site.start(LARGE, 0.5)
    before = site.forecast(job)
    site.report(windows_of(LARGE, job, job.start, 0.5)[::-1])
    assert site.forecast(job) == before


def test_a_node_whose_clock_is_an_hour_out_is_joined_and_fresh(site):
    job = site.new_job()
    site.show(job)
    site.report(windows_of(LARGE, job, job.start + 3600, 0.5), "n1.example.org", ahead_s=3600)
    site.now += 7
    assert site.forecast(job).data_age_s == pytest.approx(7)


def test_an_opaque_cgroup_name_is_joined_only_when_one_job_fits(site):
    job, twin = site.new_job(), site.new_job()
    windows = [replace(w, key="sEKNKTV3WPV500") for w in windows_of(LARGE, job, job.start, 0.1)]
    site.show(job, twin)
    site.report(windows)
    assert site.windows(job) == site.windows(twin) == 0
    site.show(replace(twin, nodes=("n2",)))
    assert site.windows(job) == len(windows)


def test_a_job_on_two_nodes_is_forecast_from_their_sum(site):
    site.teach(*[paced(n, reads_until=0.01, sized=False) for n in (20, 20.2, 19.8)])
    job = site.new_job(nodes=("n1", "n2"))
    site.show(job)
    half = paced(10, reads_until=0.01, sized=False)
    for window in windows_of(half, job, job.start, 0.8):
        site.report([window], "n1")
        site.report([window], "n2")
    assert site.forecast(job).remaining_s() == pytest.approx(2, abs=1)


def test_a_ragged_window_is_refused(site):
    job = site.new_job()
    window = windows_of(LARGE, job, job.start)[0]
    ragged = Report(node="n1", sent_at=0, windows=(replace(window, readings=window.readings[8:]),))
    with pytest.raises(FormatError, match="do not fit"):
        site.dispatcher.joiner.take(ragged, b"", site.now)


def test_what_is_kept_of_a_long_job_is_bounded_and_evenly_spread(site):
    job = site.new_job()
    site.show(job)
    window = windows_of(paced(20), job, job.start)[0]
    site.report(reread(window, [age_s + 30 * n for age_s in window.ages_s]) for n in range(3000))
    (part,) = site.dispatcher.attempts.get(job.attempt).node_readings.values()
    ages_s = part.trace().ages_s
    assert len(ages_s) == PAST + NEWEST
    assert max(ages_s[1:] - ages_s[:-1]) < ages_s[-1] / 15
    for table in ("readings", "samples"):
        assert site.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] <= 2


def test_a_near_decision_has_the_node_sample_continuously(site):
    job = site.start(LARGE, 0.5)
    site.forecast(job)
    assert site.told == []
    site.forecast(job, near=True, near_s=40)
    site.forecast(job, near=True, near_s=40)
    assert [(told.keys, told.for_s) for told in site.told] == [((job.raw_id,), 40)]


def test_many_jobs_going_quiet_together_holds_decisions_on_them(site):
    site.teach(*MERGING)
    hung = paced(60, reads_until=0.01, hangs_at=0.5)
    jobs = [site.start(hung, 0.8) for _ in range(4)]
    site.dispatcher.forecasts.detect_shared_stall()
    assert site.forecast(jobs[-1]).activity == "stalled"
    jobs.append(site.start(hung, 0.8))
    site.dispatcher.forecasts.detect_shared_stall()
    forecast = site.forecast(jobs[-1])
    assert (forecast.quantiles_s, forecast.activity) == ((), "unknown")
    assert "quiet together" in forecast.doubt


@pytest.mark.parametrize(("quiet", "working", "counted"), [(9, 1, 9), (0, 10, 0)])
def test_a_stall_that_a_sample_suggests_is_counted_in_full(
    site, monkeypatch, quiet, working, counted
):
    monkeypatch.setattr(cache, "_STALL_SAMPLE", 4)
    for profile in [paced(60, reads_until=0.01, hangs_at=0.5)] * quiet + [LARGE] * working:
        site.start(profile, 0.8)
    forecasts = site.dispatcher.forecasts
    forecasts.quiet_together = 5
    forecasts.detect_shared_stall()
    assert forecasts.quiet_together == counted


def test_one_who_prints_99_percent_loses_the_benefit_and_nobody_else_does(site):
    liar = with_channel(paced(60, sized=False), "progress", lambda share: min(2 * share, 0.99))
    asked = {"limit_s": 57.0, "requested_s": 57.0}
    for _ in range(3):
        job = site.start(liar, 0.55, user="liar", **asked)
        said = {each.source: each for each in site.forecast(job).sources}
        assert said["progress"].remaining_s < 10
        assert said["progress"].weight > 0
        site.report(windows_of(liar, job, job.start, 0.95))
        site.end(job, "timeout")
    site.restart()
    assert site.forecast(site.start(liar, 0.55, user="liar", **asked)).quantiles_s == ()
    assert site.forecast(site.start(liar, 0.55, user="ann")).remaining_s() < 10
    scores = {score.source: score for score in site.ask(AskModels()).sources}
    assert scores["progress"].distrusted == ("user liar running packer",)


def test_jobs_that_checkpoint_and_leave_at_their_limit_cost_pace_no_trust(site):
    site.teach(paced(1000), paced(1500))
    endless, asked = paced(3000), {"limit_s": 302.0, "requested_s": 302.0}
    for _ in range(3):
        job = site.start(endless, 0.09, **asked)
        assert site.forecast(job).remaining_s() > 1500
        site.report(windows_of(endless, job, job.start, 0.1))
        site.end(job)
    pace = next(score for score in site.ask(AskModels()).sources if score.source == "pace")
    assert (pace.distrusted, pace.endings) == ((), 0)


def test_forecasts_are_scored_against_the_real_ending(site):
    site.teach(*MERGING)
    job = site.start(LARGE, 0.7)
    site.forecast(job)
    site.report(windows_of(LARGE, job, job.start))
    site.end(job)
    combined = site.ask(AskModels()).sources[0]
    assert (combined.source, combined.endings) == ("combined", 1)
    assert combined.error < 0.08


def test_the_newest_runs_are_kept_as_profiles_for_training(tmp_path):
    site = Site(tmp_path, profiles_per_app=2)
    site.teach(*MERGING)
    site.close()
    profiles = read_profiles(tmp_path / "state/profiles")
    assert len(profiles) == 2
    assert all(len(profile.series[0].ages_s) == 101 for profile in profiles)


def test_profiles_left_in_the_inbox_teach_pace_and_a_bad_one_is_set_aside(site):
    inbox = site.config.state / "inbox"
    write_profile(MERGING[0], inbox)
    (inbox / "bad.profile.csv.gz").write_text("nonsense")
    read_inbox(site.dispatcher, site.now)
    assert learned(site) == {"packer": 1}
    assert [path.name for path in inbox.iterdir()] == ["bad.profile.csv.gz.unread"]


def test_a_long_run_that_is_sampled_throughout_keeps_its_last_two_minutes_whole(site):
    job = site.new_job()
    site.show(job)
    window = replace(windows_of(LARGE, job, job.start)[0], channels=("task-clock",))
    for second in range(1003):
        ages_s = tuple(second + i / 5 for i in range(6))
        rows = tuple((1000 * age_s,) for age_s in ages_s)
        site.report([reread(window, ages_s, rows, final=second == 1002)])
    site.end(job)
    ((series,),) = (profile.series for profile in read_profiles(site.config.state / "profiles"))
    assert series.ages_s[-601:] == pytest.approx([883 + i / 5 for i in range(601)])
    assert [row[0] for row in series.rows] == pytest.approx([1000 * a for a in series.ages_s])
    assert 800 < len(series.ages_s) < 1200


@pytest.mark.parametrize(("hangs_at", "activity"), [(0.5, "idle"), (None, "working")])
@pytest.mark.parametrize("looked_at_last", [False, True])
def test_an_ended_job_shows_its_activity_before_it_was_killed(
    site, hangs_at, activity, looked_at_last
):
    profile = paced(100, hangs_at=hangs_at)
    job = site.start(profile, 0.3)
    assert site.forecast(job).activity == "working"
    *windows, last = windows_of(profile, job, job.start)[6:]
    rows = [*profile.series[0].rows[-6:]]
    dying = (rows[-1][0] + 900, *rows[-1][1:])
    site.report([*windows, reread(last, last.ages_s, [*rows[:-1], dying])])
    if looked_at_last:
        site.forecast(job)
    site.end(job, "timeout")
    assert site.ask(AskExplanation(job.id)).forecast.activity == activity


@pytest.mark.parametrize("traps", [False, True])
def test_a_run_that_leaves_on_a_warning_signal_is_only_a_lower_bound(site, traps):
    asked, profile = {"limit_s": 120.0, "requested_s": 120.0}, paced(72)
    for _ in range(4):
        job = site.new_job(**asked)
        site.show(job)
        windows = [replace(w, traps_warning=traps) for w in windows_of(profile, job, job.start)]
        site.report(windows[:15])
        site.forecast(job)
        site.report(windows[15:])
        site.end(job)
    site.restart()
    while site.dispatcher.history.catch_up(site.now):
        pass
    needs = site.dispatcher.history.source.distribution(site.new_job(**asked), natural=True)
    holds = site.dispatcher.history.source.distribution(site.new_job(**asked))
    assert (needs.quantile(0.5) > 80, holds.quantile(0.5)) == (traps, pytest.approx(72))
    assert learned(site) == ({} if traps else {"packer": 4})
    assert site.ask(AskModels()).sources[0].endings == (0 if traps else 4)
