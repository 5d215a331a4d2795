import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_test_that_the_fault_table_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/reference/faults.md").read_text()))
    texts = (path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    written = {name for text in texts for name in re.findall(r"^def (test_\w+)", text, re.M)}
    assert named
    assert named - written == set()
