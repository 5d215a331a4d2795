"""What administrators and owners are shown of GPUs."""

import json
import re
import time

from lastlap.core.machine import Machine
from lastlap.core.wire.node import Report
from tests.cli.rig import MINE, cli
from tests.daemon.controller.site import windows_of
from tests.gpus.made_up import with_gpus
from tests.gpus.stand_in import IDLE, STUCK_COLLECTIVE, TRAINING
from tests.paced import paced
from tests.plugin.stage import wait_for


def test_working_hung_and_idle_gpus_show_in_every_listing(rig):
    for job_id, late in {"1": TRAINING, "2": STUCK_COLLECTIVE, "3": IDLE}.items():
        rig.add(job_id, elapsed_s=3600.0, limit_s=36_000.0, gpus=2, **MINE)
        rig.hook.cycle()
        job, silent = rig.queue.jobs[job_id], paced(4000, hangs_at=0.1, spins=True)
        profile = with_gpus(silent, lambda share, late=late: [late if share > 0.3 else TRAINING])
        rig.report(*windows_of(profile, job, job.start, 0.9))
        wait_for(lambda job_id=job_id: rig.ask("explain", job_id)["windows"] == 18)
    report = Report(node="n1", sent_at=time.time(), machine=Machine(), gpus=("A100",) * 4)
    assert rig.node.send(report, wait_s=30)
    wait_for(lambda: rig.ask("nodes")["nodes"][0]["gpu_models"] == "4 x A100")
    assert re.search(r"GPUS\nn1 .* 4$", rig.cli("nodes").out, re.M)

    assert [j["gpus"]["state"] for j in rig.ask("jobs")["jobs"]] == ["working", "hung", "idle"]
    for shown in (rig.cli("jobs").out, rig.cli("jobs", "--csv").out):
        assert re.findall(r"2 (96%|hung|idle)", shown) == ["96%", "hung", "idle"]
    explained = rig.cli("explain", "1").out
    assert re.search(r"GPUs:? +1 of 2 used, 96% busy, 3\d\d W", explained)
    assert re.search(r"gpu-joules +3\d\d W", explained)

    status = " ".join(cli("status").out.split())
    assert "GPUs hung" in status and "Job 3: its GPUs have been idle for 40m." in status
    assert json.loads(cli("status", "2", "--json").out)["jobs"][0]["gpus"]["state"] == "hung"
    assert "Its GPUs have been fully busy" in " ".join(cli("explain", "2").out.split())
