"""Damages the shipped bundle. It must load and answer, or be refused in one line."""

import json
from contextlib import contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.errors import FormatError, LastlapError
from lastlap.forecast.bundle import (
    MANIFEST,
    Bundle,
    load_bundle,
    read_manifest,
    shipped_bundle_path,
    stored_name,
)
from lastlap.forecast.evidence import Abstention
from lastlap.forecast.forecaster import Forecaster
from lastlap.forecast.sources.lastphase import LastPhaseModels
from tests.damage import damaged
from tests.shipped import shipped_job

SHIPPED = shipped_bundle_path()
LISTING = read_manifest(SHIPPED)
STORED = {name: SHIPPED / stored_name(name, sha) for name, sha in LISTING.files.items()}
AWKWARD = (None, 0, -1, 1e308, 10**30, True, "", "\n", "../x.onnx", "a:per-byte", [], [0], {})


@pytest.fixture(scope="module")
def contents():
    """The bundle's files, with only one application's classifier so that it loads quickly."""
    files = {name: path.read_bytes() for name, path in STORED.items()}
    models = json.loads(files["lastphase.json"])
    models["apps"] = {"xz": models["apps"]["xz"]}
    return files | {"lastphase.json": json.dumps(models).encode()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    for path in STORED.values():
        (folder / path.name).symlink_to(path)
    return folder


@st.composite
def edited(draw, text):
    """Still JSON, with one value somewhere in it replaced or removed."""

    def edit(node):
        key = draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if isinstance(node[key], dict | list) and node[key] and draw(st.integers(0, 7)) < 7:
            edit(node[key])
        elif draw(st.integers(0, 4)) == 4:
            del node[key]
        else:
            node[key] = draw(st.sampled_from(AWKWARD))
        return node

    return json.dumps(edit(json.loads(text))).encode()


@contextmanager
def at_worst_refused():
    try:
        yield
    except LastlapError as error:
        message = str(error)
    else:
        return
    assert "\n" not in message


def use(contents):
    bundle = Bundle(SHIPPED, LISTING, dict(contents))
    answers = Forecaster.of(bundle).classify(
        [shipped_job("xz", 0.95), shipped_job("xz", 0.95, name="new")]
    )
    assert all(isinstance(one, Abstention) or 0 <= one.probability <= 1 for one in answers)
    return answers


def test_undamaged_it_answers(contents):
    assert use(contents)[0].model == "own"


@pytest.mark.fuzz
@given(data=st.data())
def test_a_damaged_manifest_loads_or_is_refused(folder, data):
    good = (SHIPPED / MANIFEST).read_bytes()
    (folder / MANIFEST).write_bytes(data.draw(damaged(good) | edited(good)))
    with at_worst_refused():
        bundle = load_bundle(folder)
        assert bundle.version.isprintable()
        assert all(isinstance(machine.kind, str) for machine in bundle.machines)


@pytest.mark.fuzz
@given(data=st.data())
def test_a_damaged_part_with_the_right_checksum_answers_or_is_refused(contents, data):
    name = data.draw(st.sampled_from([name for name in contents if name.endswith(".json")]))
    bad = data.draw(edited(contents[name]) | damaged(contents[name]))
    with at_worst_refused():
        use(contents | {name: bad})


@pytest.mark.fuzz
@given(data=st.data())
def test_a_damaged_network_with_the_right_checksum_answers_or_is_refused(contents, data):
    name = "lastphase-general.onnx"
    # The graph comes first; the rest is weights.
    graph, weights = contents[name][:4096], contents[name][4096:]
    with at_worst_refused():
        use(contents | {name: data.draw(damaged(graph)) + weights})


def test_a_network_for_other_inputs_is_refused_as_the_bundle_loads(contents):
    own = json.loads(contents["lastphase.json"])["apps"]["xz"]["classifier"]["file"]
    swapped = contents | {own: contents["lastphase-general.onnx"]}
    with pytest.raises(FormatError, match=f"{own} fails"):
        LastPhaseModels(Bundle(SHIPPED, LISTING, swapped))


@pytest.mark.parametrize(
    ("change", "says"),
    [({"layout": {"features": 8}}, r"combiner\.onnx fails"), ({"features_version": 3}, "release")],
)
def test_a_combiner_that_reads_other_features_is_refused_as_the_bundle_loads(
    contents, change, says
):
    part = json.dumps(json.loads(contents["combiner.json"]) | change).encode()
    with pytest.raises(FormatError, match=says):
        use(contents | {"combiner.json": part})
