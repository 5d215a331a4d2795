"""The hooks that run inside PBS accept the job whatever goes wrong."""

import ast
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from lastlap.plugin.pbs.targets import write_targets
from tests.plugin.pbs.fake import DEPLOY, Resources, run_hook

TAGGED = {"Resource_List.lastlap_tag": "j7"}


def submitted(folder, job_id="7.pbs1"):
    record = {}
    job = SimpleNamespace(id=job_id, queue="urgent", stime=None, Resource_List=Resources(record))
    assert run_hook("submit.py", job, str(folder))[0] == 1
    return record


def test_a_list_is_given_only_while_its_file_is_fresh(tmp_path):
    now = time.time()
    write_targets(tmp_path, ["urgent"], ["queue=workq"], now + 600, now + 900)
    assert submitted(tmp_path)["Resource_List.preempt_targets"] == "queue=workq"
    assert submitted(tmp_path, "7[2].pbs1") == {"Resource_List.lastlap_tag": "j7_2"}
    write_targets(tmp_path, ["urgent"], ["queue=workq"], now - 1, now + 900)
    assert submitted(tmp_path) == TAGGED


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff\xfe",
        b"lastlap-targets 2 99999999999 99999999999\nurgent\nNONE\n",
        b"lastlap-targets 1 99999999999 99999999999\nurgent\nqueue=wor",
        b"lastlap-targets 1 99999999999 99999999999\nurgent\nanything else\n",
    ],
)
def test_a_damaged_file_gives_pbs_its_own_behaviour(tmp_path, content):
    (tmp_path / "targets").write_bytes(content)
    assert submitted(tmp_path) == TAGGED


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: None])
def test_what_is_no_file_does_not_hold_up_the_server(tmp_path, make):
    make(tmp_path / "targets")
    assert submitted(tmp_path) == TAGGED


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, AttributeError])
def test_the_job_is_accepted_after_any_error_or_the_alarm(error):
    job = mock.Mock()
    type(job).id = mock.PropertyMock(side_effect=error)
    accepted, logged = run_hook("submit.py", job)
    assert (accepted, len(logged)) == (1, 1)


def test_the_periodic_hook_releases_what_has_expired_and_survives_a_missing_lastlap(tmp_path):
    config = tmp_path / "config"
    config.write_text(json.dumps({"lastlap": "/bin/echo"}))
    said = ["lastlap: release --scheduler pbs --expired"]
    assert run_hook("expire.py", config=config) == (1, said)
    config.write_text(json.dumps({"lastlap": str(tmp_path / "gone")}))
    assert run_hook("expire.py", config=config)[0] == 1


@pytest.mark.parametrize("name", ["submit.py", "expire.py"])
def test_the_hooks_need_only_the_standard_library_of_python_3_6(name):
    tree = ast.parse((DEPLOY / name).read_text(), feature_version=(3, 6))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert {each.name for node in imports for each in node.names} - sys.stdlib_module_names == {
        "pbs"
    }


@pytest.mark.parametrize(
    ("folder", "says"),
    [
        ("/no/such", "not a folder"),
        ("var", "not an absolute"),
        ("/a b", "only letters"),
        ("/tmp", "anyone can write"),
        ("/usr", "others than root can change"),
    ],
)
def test_the_installer_refuses_a_bad_path_before_it_changes_anything(tmp_path, folder, says):
    (tmp_path / "qmgr").write_text(f'#!/bin/sh\necho "$2" >> {tmp_path}/calls\n')
    (tmp_path / "qmgr").chmod(0o755)
    (tmp_path / "lastlap").touch()
    (tmp_path / "lastlap").chmod(0o777)
    done = subprocess.run(
        [DEPLOY / "install.sh", "--lastlap", tmp_path / "lastlap", folder],
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and says in done.stderr
    assert (tmp_path / "calls").read_text() == "list server\n"
