import logging

from msgspec.structs import replace

from lastlap.admin.doctor.cluster import trust
from lastlap.core.wire.admin import AskModels, ResetTrust
from tests.daemon.controller.site import windows_of
from tests.paced import paced

#: Its position in its input promises an end at 30 s.
MISLEADING = replace(paced(120, reads_until=0.25), app="solver")
STREAMING = paced(60)


def time_out(site, profile, count, **fields):
    for _ in range(count):
        job = site.start(profile, 0.24, **fields)
        site.forecast(job)
        site.report(windows_of(profile, job, job.start, 0.45))
        site.end(job, "timeout")


def pace_counts(site, profile, **fields):
    sources = site.forecast(site.start(profile, 0.2, **fields)).sources
    return next(one for one in sources if one.source == "pace").weight > 0


def test_misses_on_one_program_leave_the_users_other_programs_their_forecast(site, caplog):
    time_out(site, MISLEADING, 2)
    assert pace_counts(site, MISLEADING)
    assert not list(trust(site.ask(AskModels()).sources))
    time_out(site, MISLEADING, 2)
    site.restart()
    assert not pace_counts(site, MISLEADING)
    assert pace_counts(site, STREAMING)
    assert caplog.text.count("pace is now ignored for user ann running solver") == 1
    (check,) = trust(site.ask(AskModels()).sources)
    assert (check.state, check.says) == ("warn", "pace is ignored for user ann running solver")


def test_a_reset_lasts_names_who_asked_and_touches_only_what_it_names(site, caplog):
    other = replace(MISLEADING, app="mesher")
    time_out(site, MISLEADING, 3, array="7")
    time_out(site, other, 3)
    time_out(site, MISLEADING, 3, user="bob")
    with caplog.at_level(logging.INFO):
        restored = site.ask(ResetTrust(user="ann", app="solver", by="eve@head")).sources
    assert restored == ("pace for array 7", "pace for user ann running solver")
    assert "eve@head reset the trust for user ann running solver" in caplog.text
    site.db.rollback()
    site.restart()
    assert pace_counts(site, MISLEADING, array="7")
    assert not pace_counts(site, other)
    assert site.ask(ResetTrust(user="ann", by="eve@head")).sources == (
        "pace for user ann running mesher",
    )
    assert not pace_counts(site, MISLEADING, user="bob")
