"""What release 5d015ba wrote still reads, with the same meaning."""

import dataclasses
import json

import msgpack
import msgspec
import pytest

from lastlap.core.config import load_config
from lastlap.core.jobs import Job
from lastlap.core.profile_files import read_profile
from lastlap.core.wire import admin, codec, history, hook, node  # noqa: F401
from lastlap.plugin.hook.estimates_file import write_estimates
from lastlap.plugin.markers import read_marker, with_marker
from lastlap.plugin.pbs.markers import marker_of
from tests.released.files import RELEASED, cut_to, frames, plain, recorded

MESSAGES = {msgpack.unpackb(frame)[2]["type"]: frame for frame in frames("messages.msgpack")}


@pytest.mark.parametrize("name", ["lastlap.toml", "every-key.toml"])
def test_a_configuration_keeps_its_meaning(name):
    text = json.dumps(plain(load_config(RELEASED / name))).replace(str(RELEASED), ".")
    then = recorded("settings.json")[name]
    assert cut_to(then, json.loads(text)) == then


def test_a_profile_reads_whole():
    then = recorded("profile.json")
    assert cut_to(then, plain(read_profile(RELEASED / "packer.profile.csv.gz"))) == then


def test_an_installed_submission_plugin_is_still_given_the_estimates_that_it_reads(tmp_path):
    queue = recorded("queue.json")
    waiting = msgspec.convert(queue["jobs"][-1], Job)
    write_estimates(tmp_path / "estimates", [(waiting, 600.0)], queue["now"], 3600)
    assert (tmp_path / "estimates").read_bytes() == (RELEASED / "estimates").read_bytes()


@pytest.mark.parametrize("case", recorded("markers.json")["comments"])
def test_a_marker_is_read_and_can_be_taken_off(case):
    marker = dataclasses.asdict(read_marker(case["comment"]))
    assert cut_to(case["marker"], marker) == case["marker"]
    assert with_marker(case["comment"], None) == case["before"]


def test_the_marker_of_a_waiting_pbs_job_is_read():
    job = Job(id="7.pbs", raw_id="7.pbs", state="pending", estimate_s=180)
    record = {"Resource_List.lastlap_hold": recorded("markers.json")["pbs_hold"]}
    marker = marker_of(job, record)
    assert (marker.hold, marker.until, marker.value) == ("estimate", 1790003600, 180)


@pytest.mark.parametrize("tag", MESSAGES)
def test_each_kind_of_message_keeps_its_tag_and_its_fields(tag):
    (kind,) = (k for k in codec.Message.__subclasses__() if k.__struct_config__.tag == tag)
    serial, body = codec.open_envelope(MESSAGES[tag])
    again = codec.encode(codec.MessageReader(kind).read(body), serial)
    then = msgpack.unpackb(MESSAGES[tag])
    assert cut_to(then, msgpack.unpackb(again)) == then
