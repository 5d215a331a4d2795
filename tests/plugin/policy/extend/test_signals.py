"""Jobs that stop at a warning signal, as those of submitit do."""

from tests.plugin.stage import needs

ENDING = 'end.mode = "act"\n'


def test_a_job_is_decided_on_before_its_signal_although_that_comes_before_the_usual_lead(stage):
    s = stage()
    s.add("1", 3700, elapsed_s=2700, signal_s=600)
    s.add("2", 3700, elapsed_s=2700)
    s.run(240)
    assert s.limit("1") > s.limit("2") == 3600


def test_a_job_that_would_end_between_its_signal_and_its_limit_is_extended_and_finishes(stage):
    s = stage()
    s.add("1", 3550, elapsed_s=3100, signal_s=90)
    s.add("2", 3550, elapsed_s=3100)
    s.run(435)
    assert s.limit("1") - 90 - 30 >= 3550
    assert s.limit("2") == 3600


def test_a_job_whose_signal_may_have_come_gets_no_time(stage):
    s = stage()
    s.add("1", 3700, elapsed_s=3490, signal_s=90)
    s.run(90)
    assert s.queue.changes == []


def test_a_signal_is_believed_only_up_to_the_sites_longest(stage):
    s = stage('extend.longest_signal = "1m"\n')
    s.add("1", 3300, elapsed_s=3000, signal_s=3000)
    s.run(285)
    assert s.said("1") == [("leave", "forecast")]


def test_a_job_that_still_awaits_its_signal_is_not_ended(stage):
    s = stage(ENDING)
    for job, signal_s in (("stated", 90), ("trapping", 0), ("plain", 0)):
        s.add(job, 4200, signal_s=signal_s)
    s.run()
    s.script |= dict.fromkeys(("stated", "plain"), 99999)
    s.script["trapping"] = needs(99999, traps_warning=True)
    s.run(240)
    assert s.limit("plain") == 3600 < min(s.limit("stated"), s.limit("trapping"))
