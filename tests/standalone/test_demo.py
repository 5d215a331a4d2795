import subprocess
import sys

# In a process of its own, since the demo changes its folder and takes over all its children.
FIRST_COUNT = """
from contextlib import closing
from lastlap.standalone.demo import run_demo

with closing(run_demo()) as statuses:
    for n, status in enumerate(statuses):
        assert not status.teaching, "the simulation ended with no count"
        print(f"figure {n + 1}/1000", flush=True)
        for source in status.explanation.forecast.sources:
            if source.source == "progress" and source.answered and n > 8:
                print(f"{status.size:,}|{source.says}")
                raise SystemExit
"""


def test_the_simulation_is_forecast_from_its_own_count_whatever_the_demo_prints(tmp_path):
    with (tmp_path / "shown").open("w") as shown:
        subprocess.run([sys.executable, "-c", FIRST_COUNT], stdout=shown, check=True, timeout=300)
    steps, says = (tmp_path / "shown").read_text().splitlines()[-1].split("|")
    assert f"of {steps}, from a number in an input file" in says
