import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_no_class_name_is_defined_twice():
    # The package links to the other three folders, so each file is resolved and counted once.
    folders = (ROOT / name for name in ("src", "daemon", "plugin", "training"))
    paths = {path.resolve() for folder in folders for path in folder.rglob("*.py")}
    places = defaultdict(list)
    for path in sorted(paths):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(f"{path}:{node.lineno}")
    assert {"Job", "Sensor", "Scheduler", "Calendar"} <= places.keys()
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
