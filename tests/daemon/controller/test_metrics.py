from collections import Counter
from types import SimpleNamespace

from lastlap.daemon.controller.metrics import Metrics
from tests.plugin.stage import Stage


def test_time_added_early_and_given_back_is_counted_without_reserves_or_weights(site, tmp_path):
    s = Stage(tmp_path, 'extend = { mode = "act", early = true }\nbudgets.billing = true')
    s.add("1", 40000, limit_s=36000, elapsed_s=10800, cores=2, gpus=3, billing=50)
    s.add("2", 36600, limit_s=36000, elapsed_s=35500)
    s.run()
    early_s, late_s = (s.limit(job) - 36000 for job in "12")
    s.script["1"] = 20000
    s.run()
    server = SimpleNamespace(refused=Counter())
    metrics = Metrics(SimpleNamespace(dispatcher=site.dispatcher, server=server), {}, {})
    for decision in s.decisions():
        metrics.count(decision)
    metrics.measure(site.now)
    applied = {
        sample.name: sample.value
        for family in metrics.collect()
        for sample in family.samples
        if sample.labels == {"outcome": "applied"}
    }
    assert min(early_s, late_s) > 0 and applied == {
        "lastlap_granted_core_seconds_total": 2 * early_s + late_s,
        "lastlap_granted_early_core_seconds_total": 2 * early_s,
        "lastlap_returned_core_seconds_total": 2 * early_s,
        "lastlap_granted_gpu_seconds_total": 3 * early_s,
        "lastlap_granted_early_gpu_seconds_total": 3 * early_s,
        "lastlap_returned_gpu_seconds_total": 3 * early_s,
    }
