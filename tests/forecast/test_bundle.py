import json
import shutil

import pytest

from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.machine import Machine
from lastlap.forecast.bundle import choose_bundle, load_bundle
from lastlap.training.bundle import Part, card_text, check_target, write_bundle

AMD, ARM, INTEL = (Machine(arch="a", cpu=cpu) for cpu in ("AMD", "Arm", "Intel"))


@pytest.fixture
def folder(tmp_path):
    first = Part(name="one", data=[1], models={"one-x.onnx": b"junk"}, card="## One")
    write_bundle(tmp_path / "bundle", [first, Part(name="two", data=[2], events=["task-clock"])])
    return tmp_path / "bundle"


def test_parts_come_back_typed_and_an_absent_one_is_none(folder):
    bundle = load_bundle(folder)
    assert (bundle.part("one", list[int]), bundle.part("three", list[int])) == ([1], None)
    assert bundle.events == ("task-clock",)
    assert bundle.version in (card := (folder / "MODEL_CARD.md").read_text())
    assert "## One" in card
    with pytest.raises(FormatError, match="bad one part"):
        load_bundle(folder).part("one", list[str])
    with pytest.raises(FormatError, match=r"lacks '\\n'"):
        bundle.session("\n")


def test_one_part_is_replaced_and_other_files_stay(folder):
    (folder / "__init__.py").touch()
    before = load_bundle(folder).version
    write_bundle(folder, [Part(name="one", data=[3])], keep_others=True)
    bundle = load_bundle(folder)
    assert (bundle.part("one", list[int]), bundle.part("two", list[int])) == ([3], [2])
    assert bundle.version != before
    assert (folder / "__init__.py").exists()
    assert not list(folder.glob("*.onnx"))


def test_a_write_that_fails_half_way_leaves_the_old_bundle(folder):
    with pytest.raises(TypeError):
        write_bundle(folder, [Part(name="one", data=[3]), Part(name="two", data=object())])
    assert load_bundle(folder).part("one", list[int]) == [1]


def test_a_loaded_bundle_outlives_its_folder(folder):
    bundle = load_bundle(folder)
    shutil.rmtree(folder)
    assert bundle.part("two", list[int]) == [2]


def edit_manifest(folder, **fields):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda at: next(at.glob("*.onnx")).write_bytes(b"other"), "does not match its checksum"),
        (lambda at: next(at.glob("*.onnx")).unlink(), "onnx is missing"),
        (lambda at: (at / "manifest.json").write_text('{"form'), "damaged: manifest.json"),
        (lambda at: (at / "manifest.json").write_text("[]"), "no format version"),
        (lambda at: edit_manifest(at, format=2, parts=7), "from a newer lastlap"),
        (lambda at: edit_manifest(at, parts={"a": {"files": {"../a.json": "0"}}}), "bad name"),
        (lambda at: edit_manifest(at, version="\n"), "is no version"),
        (shutil.rmtree, "not a model bundle"),
    ],
)
def test_damage_gives_one_line_with_its_cause(folder, damage, says):
    damage(folder)
    with pytest.raises(LastlapError, match=says) as caught:
        load_bundle(folder)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_saved_by_a_windows_editor_reads_the_same(folder, encoding):
    path, before = folder / "manifest.json", load_bundle(folder).manifest
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert load_bundle(folder).manifest == before


def test_a_file_that_is_no_model_is_named(folder):
    with pytest.raises(FormatError, match=r"cannot load model .*one-x\.onnx"):
        load_bundle(folder).session("one-x.onnx")


def test_another_programs_manifest_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(LastlapError, match="choose another folder"):
        write_bundle(tmp_path, [])
    with pytest.raises(LastlapError, match="is not a folder"):
        check_target(tmp_path / "manifest.json" / "bundle")


def test_names_stay_text_in_the_model_card():
    assert card_text("a|<b>\n") == r"a\|\<b\>\\n"


@pytest.mark.parametrize(
    ("machine", "channels", "expected"),
    [
        (AMD, {"task-clock", "cycles"}, "amd"),
        (ARM, {"task-clock", "cycles"}, "arm"),
        (ARM, {"task-clock"}, "portable"),
        (INTEL, {"task-clock", "cycles"}, "portable"),
    ],
)
def test_a_node_gets_the_bundle_that_fits_it(tmp_path, machine, channels, expected):
    bundles = []
    for name, trained_on, events in (
        ("amd", AMD, ["task-clock", "cycles"]),
        ("arm", ARM, ["task-clock", "cycles"]),
        ("portable", AMD, ["task-clock"]),
    ):
        write_bundle(
            tmp_path / name, [Part(name="p", data=0, machines=[trained_on], events=events)]
        )
        bundles.append(load_bundle(tmp_path / name))
    assert choose_bundle(bundles, machine, channels).path.name == expected
