"""A job chooses its name and its cgroup folders, and none of them upsets a parser."""

import pytest
from hypothesis import given

from lastlap.daemon.node.finders.slurm import placement
from lastlap.daemon.node.procfs import proc
from tests.damage import damaged, damaged_text

pytestmark = pytest.mark.fuzz

STAT = proc.read("/proc/self/stat")
OWN = "0::/system.slice/slurmstepd.scope/job_5/step_0/user/"


@given(damaged(b"a) Z 1 (", b") R 7 7 7").map(lambda name: name[:15]))
def test_a_processs_name_changes_nothing_else_in_its_stat(name):
    renamed = STAT[: STAT.index(b"(") + 1] + name + STAT[STAT.rindex(b")") :]
    assert proc.parse_stat(renamed) == proc.parse_stat(STAT)._replace(comm=name)


@given(damaged_text("slurmstepd.scope/job_6/step_0", "slurm/uid_0/job_6/step_0"))
def test_no_folder_inside_a_job_changes_its_id(folder):
    # The kernel refuses a line break in a cgroup's name.
    assert placement(OWN + folder.replace("\n", "")).name == "5"
