import pytest
from msgspec.structs import replace

from lastlap.core.beliefs import Belief
from tests.daemon.controller.site import Site, windows_of
from tests.paced import paced, with_channel


def test_a_nodes_belief_reaches_the_forecast_and_its_sentence(tmp_path):
    site = Site(tmp_path)
    site.teach(*(paced(length_s, sized=False) for length_s in (30, 50)))
    job = site.new_job()
    site.show(job)
    profile = with_channel(paced(400, sized=False), "progress", lambda share: share)
    belief = Belief(0.3, 3000, 10_000, "reader", "nsteps in the GROMACS log")
    site.report([replace(one, belief=belief) for one in windows_of(profile, job, job.start, 0.3)])
    forecast = site.forecast(job)
    site.close()
    assert forecast.remaining_s() == pytest.approx(280, rel=0.05)
    assert forecast.sources[-1].says.startswith("step 3,000 of 10,000, from nsteps in the GROMACS")
