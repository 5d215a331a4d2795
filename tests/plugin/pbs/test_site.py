"""The bounds that PBS does not check for us, and the checks on its settings."""

import time
from datetime import datetime

import pytest

from lastlap.core.config.hook import ExtendConfig
from lastlap.core.errors import FormatError, UnreachableError
from lastlap.plugin.pbs.checks import is_listed, lacks
from lastlap.plugin.pbs.commands import PbsCommands
from lastlap.plugin.pbs.fields import size_mb
from lastlap.plugin.pbs.formats import read_section, read_text
from lastlap.plugin.pbs.sched_files import read_dedicated_time, read_policy
from lastlap.plugin.pbs.site import PbsSite, read_reservations
from lastlap.plugin.policy.extend.bounds import ClusterBounds
from lastlap.plugin.scheduler import Node, Reservation
from tests.plugin.pbs.fake import ctime
from tests.plugin.pbs.server import TOO_MANY
from tests.plugin.pbs.test_listings import captured


def tightest(server, job_id):
    snapshot = server.adapter.snapshot()
    job = next(job for job in snapshot.jobs if job.id == job_id)
    return min(ClusterBounds(snapshot, ExtendConfig(), job.start + job.elapsed_s).bounds(job))


def test_the_captured_site_is_read():
    site = PbsSite(
        server=read_section(captured("server.json"), "Server")["pbs1"],
        queues=read_section(captured("queues.json"), "Queue"),
        vnodes=read_section(captured("pbsnodes_with_resv.json"), "nodes"),
        schedulers=read_text(captured("sched_defaults.txt"), "Sched ").records,
    )
    reserved = read_text(captured("reservation.txt"), "Resv ID:").records.items()
    assert list(read_reservations(reserved, site)) == [
        Reservation(name="R19", start=1798176418, end=1798176538, nodes=frozenset({"pbs1"}))
    ]
    assert site.nodes == {"pbs1": Node(cores=4, free=1, free_mb=24105)}
    assert not site.partitions()["workq"].preemptible


@pytest.mark.parametrize("name", ["pbsnodes.json", "pbsnodes_av.json", "pbsnodes_down.json"])
def test_a_node_that_is_down_is_not_offered(name):
    nodes = PbsSite(vnodes=read_section(captured(name), "nodes")).nodes
    assert list(nodes) == ([] if "down" in name else ["pbs1"])


@pytest.mark.parametrize(("cores", "assigned", "free"), [(4, 7, 0), (4, -1, 4), (-1, 0, 0)])
def test_free_cores_lie_between_none_and_all(cores, assigned, free):
    counts = {"resources_available.ncpus": str(cores), "resources_assigned.ncpus": str(assigned)}
    assert PbsSite(vnodes={"a": {"state": "free", **counts}}).nodes["a"].free == free


@pytest.mark.parametrize(
    ("text", "mb"), [("11740kb", 11), ("2GB", 2048), ("1048576", 1), ("1mw", 8), ("0b", 0)]
)
def test_sizes_are_read_in_any_unit(text, mb):
    assert size_mb(text) == mb


def test_vnodes_add_up_to_their_host():
    vnode = {"state": "free", "resources_available.host": "a", "resources_available.ncpus": "8"}
    site = PbsSite(vnodes={"a[0]": vnode, "a[1]": vnode | {"state": "offline"}})
    assert site.nodes == {"a": Node(cores=16, free=8, draining=True)}
    assert site.hosts("(a[0]:ncpus=1+a[1]:ncpus=2)+(b[3]:ncpus=1)") == ("a", "b")


def test_a_queues_maximum_comes_before_the_servers(fake_pbs):
    job_id = fake_pbs.start("walltime=600")
    fake_pbs.programs.server["resources_max.walltime"] = "00:11:00"
    assert tightest(fake_pbs, job_id)[:2] == (60, "maximum")
    fake_pbs.programs.queues["workq"]["resources_max.walltime"] = "00:12:00"
    assert tightest(fake_pbs, job_id)[:2] == (120, "maximum")


def test_a_reservation_leaves_room_for_a_late_kill(fake_pbs):
    job = fake_pbs.job(fake_pbs.start("walltime=600"))
    fake_pbs.programs.reservations = (
        captured("reservation.txt")
        .replace("Fri Dec 25 05:26:58 2026", ctime(job.start + 1000))
        .replace("Fri Dec 25 05:28:58 2026", ctime(job.start + 2000))
    )
    assert tightest(fake_pbs, job.id)[:2] == (1000 - 600 - 160, "reservation")


def test_a_top_job_is_not_put_back(fake_pbs):
    job = fake_pbs.job(fake_pbs.start("walltime=600"))
    top = fake_pbs.programs.jobs[fake_pbs.submit("walltime=600", TOO_MANY)]
    top["estimated.start_time"] = ctime(job.start + 597)
    top["estimated.exec_vnode"] = "(pbs1:ncpus=4)"
    assert tightest(fake_pbs, job.id)[:2] == (0, "planned start")


def test_dedicated_time_bounds_every_job_and_must_be_readable(fake_pbs):
    job_id, path = fake_pbs.start("walltime=600"), fake_pbs.programs.sched_priv / "dedicated_time"
    moments = (time.localtime(time.time() + ahead_s) for ahead_s in (700, 9000))
    path.write_text(" ".join(time.strftime("%m/%d/%Y %H:%M", each) for each in moments))
    bound = tightest(fake_pbs, job_id)
    assert bound.room_s < 0 and "dedicated time" in bound.why
    path.unlink()
    assert fake_pbs.adapter.snapshot().reservations is None
    assert "sched_priv" in fake_pbs.adapter.features()["dedicated time"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_dedicated_time_is_read_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "dedicated_time"
    path.write_bytes("# café\r\n\r\n 4/15/31 12:00\t04/15/2031 24:00 # power\r\n".encode(encoding))
    (period,) = read_dedicated_time(path)
    assert period.start == datetime(2031, 4, 15, 12).timestamp()
    assert period.end - period.start == 12 * 3600


@pytest.mark.parametrize(
    "line", ["soon", "15/04/2031 12:00 16/04/2031 12:00", "4/2/2031 1:00 4/1/2031 1:00"]
)
def test_a_bad_line_of_dedicated_time_is_named(tmp_path, line):
    (tmp_path / "file").write_text(f"# a\n{line}\n")
    with pytest.raises(FormatError, match="line 2"):
        read_dedicated_time(tmp_path / "file")


@pytest.mark.parametrize(
    ("text", "on"),
    [
        ("#strict_ordering: true ALL", False),
        ("strict_ordering: true ALL\nstrict_ordering: false\tALL", False),
        ("strict_ordering: True prime\nstrict_ordering: false non_prime", True),
    ],
)
def test_backfill_needs_strict_ordering(fake_pbs, text, on):
    path = fake_pbs.programs.sched_priv / "sched_config"
    path.write_text(text)
    assert read_policy(path) == {"strict_ordering": on, "preemptive_sched": True}
    assert (fake_pbs.adapter.features()["strict_ordering"] == "yes") == on
    assert ("estimate" in fake_pbs.adapter.snapshot().abilities) == on


def test_nobody_is_shielded_where_the_scheduler_ignores_lists_of_targets(fake_pbs):
    site = PbsCommands(fake_pbs.programs).site()
    assert not lacks(site)["shield"]
    site.schedulers["default"]["preempt_targets_enable"] = "False"
    assert "preempt_targets_enable" in lacks(site)["shield"] == lacks(site)["steer"]


def test_without_our_pbs_hooks_only_limits_are_changed(fake_pbs):
    del fake_pbs.programs.server["resources_available.lastlap_folder"]
    assert not fake_pbs.adapter.snapshot().abilities
    assert "install.sh" in fake_pbs.adapter.features()["shield"]


@pytest.mark.parametrize(
    ("user", "host", "managers", "expected"),
    [
        ("root", "pbs1.example.org", "", True),
        ("root", "login", "", False),
        ("mgr", "login.example.org", "a@b, mgr@*.example.org", True),
        ("mgr", "login", "-mgr@login,mgr@*", False),
        ("oper", "pbs1", "mgr@*", False),
    ],
)
def test_manager_rights_follow_the_servers_list(user, host, managers, expected):
    server = {"server_host": "pbs1", "managers": managers}
    assert is_listed(server, "managers", user, host) == expected


def test_a_queue_that_is_hidden_from_this_account_is_not_an_empty_one(fake_pbs, monkeypatch):
    monkeypatch.setattr("lastlap.plugin.pbs.checks._account", lambda: ("hook", "pbs1"))
    fake_pbs.programs.server["query_other_jobs"] = "False"
    with pytest.raises(UnreachableError, match="only its own jobs"):
        fake_pbs.adapter.snapshot()
    fake_pbs.programs.server["operators"] = "hook@*"
    assert fake_pbs.adapter.snapshot().jobs == []
