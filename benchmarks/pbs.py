"""How long a large PBS listing takes to read, clean and with one job that makes it invalid."""

import json
import re
import time
from pathlib import Path

from lastlap.plugin.pbs.formats import read_jobs
from lastlap.plugin.pbs.jobs import read_job
from lastlap.plugin.pbs.site import Site

JOBS = 20_000
SAMPLE = Path(__file__).parents[1] / "tests/plugin/pbs/captured/running_v23.06.json"


def listing() -> str:
    head, body, tail = re.split(r'(?s) {8}"539.pbs1":(.*\n {8}\})', SAMPLE.read_text())
    return head + ",\n".join(f'        "{n}.pbs1":{body}' for n in range(JOBS)) + tail


def read(text: str) -> None:
    site, records = Site(), read_jobs(text).records
    assert len([read_job(*each, 1.8e9, site) for each in records.items()]) == JOBS


def cpu_s(work, text: str) -> float:
    began = time.process_time()
    work(text)
    return time.process_time() - began


def main() -> None:
    clean = listing()
    floor_s = cpu_s(json.loads, clean)
    print(f"{JOBS} jobs, {len(clean) >> 20} MiB; json.loads alone takes {floor_s:.2f} s")
    for name, text in {
        "clean": clean,
        "one bad environment": clean.replace('"Linux"', "00.5", 1),
        "one job named nan": clean.replace('"running"', "nan", 1),
    }.items():
        took_s = cpu_s(read, text)
        print(f"{name:20} {took_s:5.2f} s  {took_s / floor_s:4.1f} x json.loads")


if __name__ == "__main__":
    main()
