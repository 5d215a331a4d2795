import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from lastlap.training.corpus.workloads import GROUPS

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_the_linked_packages_and_the_bundle_and_the_dwarf_corpus(tmp_path):
    source = tmp_path / "source"
    unwanted = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "tests")
    shutil.copytree(ROOT, source, symlinks=True, ignore=unwanted)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    names = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    for folder in ("daemon", "plugin", "training"):
        modules = {f"lastlap/{path.relative_to(ROOT)}" for path in (ROOT / folder).rglob("*.py")}
        assert modules and modules <= names
    bundle = {path.name for path in (ROOT / "onnx_models").iterdir() if path.is_file()}
    assert {f"lastlap/onnx_models/{name}" for name in bundle} <= names
    # `train` adds the dwarf corpus to a site's own profiles, so that one travels with it.
    corpora = {Path(name).parent.name for name in names if ".profile." in name}
    assert corpora == {"dwarfs"}
    assert {f"lastlap/training/corpus/{path.name}" for path in GROUPS.values()} <= names
