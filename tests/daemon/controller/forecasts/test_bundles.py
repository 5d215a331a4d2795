from dataclasses import replace

import pytest

from lastlap.core.config.controller import ControllerConfig
from lastlap.core.errors import FormatError
from lastlap.core.machine import Machine
from lastlap.daemon.controller.forecasts.bundles import BundleSet
from lastlap.forecast.evidence import Evidence
from lastlap.training.bundle import Part, write_bundle
from tests.paced import paced

INTEL, ARM = Machine(arch="x86_64", cpu="Xeon"), Machine(arch="aarch64", cpu="Grace")


def job_on(machine):
    return replace(Evidence.of(paced(10)), machine=machine)


def bundle(folder, data, machine=INTEL):
    part = Part(name="notes", data=data, machines=[machine], events=["task-clock"])
    return write_bundle(folder, [part]).version


def damage(folder):
    next(folder.glob("notes.*.json")).write_text("damaged")


def postdate(folder):
    (folder / "manifest.json").write_text('{"format": 99}')


each_harm = pytest.mark.parametrize(
    ("harm", "complaint"), [(damage, "checksum"), (postdate, "from a newer lastlap")]
)


def test_a_new_bundle_is_taken_up_without_a_restart(tmp_path):
    bundle(tmp_path, 1)
    models = BundleSet(ControllerConfig(bundles=(tmp_path,)))
    version = bundle(tmp_path, 2)
    models.refresh()
    assert models.fitting(job_on(INTEL)).bundle.version == version


@each_harm
def test_a_bad_new_bundle_leaves_the_old_one_in_use_and_says_why(tmp_path, harm, complaint):
    version = bundle(tmp_path, 1)
    models = BundleSet(ControllerConfig(bundles=(tmp_path,)))
    bundle(tmp_path, 2)
    harm(tmp_path)
    models.refresh()
    (row,) = models.rows()
    assert row.version == version
    assert complaint in row.problem


@each_harm
def test_a_bad_bundle_at_the_start_is_an_error(tmp_path, harm, complaint):
    bundle(tmp_path, 1)
    harm(tmp_path)
    with pytest.raises(FormatError, match=complaint):
        BundleSet(ControllerConfig(bundles=(tmp_path,)))


def test_each_node_gets_the_bundle_of_its_machine_type(tmp_path):
    versions = {m: bundle(tmp_path / m.cpu, m.cpu, m) for m in (INTEL, ARM)}
    models = BundleSet(ControllerConfig(bundles=(tmp_path / "Xeon", tmp_path / "Grace")))
    assert {m: models.fitting(job_on(m)).bundle.version for m in versions} == versions
