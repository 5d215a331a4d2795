import time
from contextlib import suppress

from lastlap.core.durations import Cap
from lastlap.core.errors import LastlapError
from lastlap.standalone.cluster import local_cluster


def test_a_limit_that_is_set_after_the_start_as_the_demo_does_is_not_taken_for_a_cut(tmp_path):
    with local_cluster(tmp_path, cap=Cap("25%"), lead_s=1, progress=False) as cluster:
        task = cluster.scheduler.start(["sleep", "600"], None)

        def explained_with(limit_s):
            deadline = time.monotonic() + 60
            while time.monotonic() < deadline:
                with suppress(LastlapError):
                    if (answer := cluster.explain(task)).job.limit_s == limit_s:
                        return answer
                time.sleep(0.05)
            raise TimeoutError("the hook did not report the limit")

        explained_with(None)
        task.limit_s = 500
        # The hook journals a cut before it reports the new limit.
        assert explained_with(500).decisions == ()
