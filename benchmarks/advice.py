"""How `lastlap advise` would have done on an accounting log. It fails if over 7% ran longer."""

import sys
from pathlib import Path

from lastlap.training.accounting.log import Log
from lastlap.training.advice import advised_in_order, score_advice

MOST_EXCEEDED = 0.07


def main(path):
    completed = advised_in_order(Log([path]).jobs())
    if (whole := score_advice(completed)) is None:
        sys.exit(f"no job of {path} got advice")
    half = len(completed) // 2
    scores = {
        "all": whole,
        "first half": score_advice(completed[:half]),
        "second half": score_advice(completed[half:]),
    }
    print("jobs         completed  advised  exceeded  by user  limit/request  in core-hours")
    for name, score in scores.items():
        if score:
            print(
                f"{name:<12}{score.completed:>10,}{score.advised:>9,}{score.exceeded:>10.1%}"
                f"{score.exceeded_by_user:>9.1%}{score.median_ratio:>15.0%}"
                f"{score.core_hours_ratio:>15.0%}"
            )
    return int(whole.exceeded > MOST_EXCEEDED)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
