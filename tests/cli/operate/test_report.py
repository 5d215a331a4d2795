import os
import re
import subprocess
from html.parser import HTMLParser

import pytest

from lastlap.core.profile_files import write_profile
from lastlap.daemon.controller.api import cluster
from lastlap.daemon.controller.jobs import completion
from tests import needs
from tests.cli.rig import HOSTILE, Rig, cli
from tests.paced import paced
from tests.plugin.stage import wait_for


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.text = html, set(), set(), ""
        self.feed(html)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += f" {data} "

    def figure(self, name):
        return re.search(f'id="{name}">(.*?)<', self.html)[1]

    def assert_inert(self):
        assert not self.tags & {"script", "img", "link", "iframe", "a"}
        assert not self.attributes & {"src", "href", "onerror"}
        assert "\u202e" not in self.html and "\x1b" not in self.html


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Rig(tmp_path_factory.mktemp("rig")) as rig:
        patch.setattr(completion, "LINGER_S", 0)
        patch.setattr(cluster, "_PAGE", 2)
        rig.teach()
        rig.start("10", 4000, 0.9, limit_s=3720.0, cores=30, gpus=6, name=HOSTILE, user=HOSTILE)
        rig.start("11", 9000, 0.4, limit_s=3660.0, cores=60)
        rig.add("12", cores=10, nodes=("n2",))
        rig.hook.cycle()
        rig.end("10", "completed", elapsed_s=3850.0)
        rig.end("11", "timeout", elapsed_s=3660.0)
        rig.end("12", "timeout", elapsed_s=3600.0)
        wait_for(lambda: not len(rig.controller.dispatcher.attempts), pause_s=0.02)
        yield rig


def written(rig, folder, *arguments):
    done = rig.cli("report", *arguments, "-o", folder / "report.html")
    assert done.status == 0, done.err
    return Page((folder / "report.html").read_text())


def test_a_period_adds_up_every_page_of_jobs(rig, tmp_path):
    page = written(rig, tmp_path)
    page.assert_inert()
    figures = [page.figure(name) for name in ("timed-out", "jobs-saved", "saved", "wasted")]
    assert figures == ["71", "1", "31", "0"]
    assert "Saved 6.2 Wasted on extensions that did not help 0" in page.text
    assert "The 6 jobs" in page.text and "It was not run" in page.text
    assert "Forecast to need too long 1 61" in page.text
    assert "No node reported on it 1 10" in page.text
    assert "was given more time 1 0 0 1 0 0 timed out 2 0 2 0 0 0" in page.text


def test_in_observe_mode_the_report_leads_with_what_would_have_been_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(completion, "LINGER_S", 0)
    with Rig(tmp_path, mode="observe") as rig:
        rig.teach()
        rig.start("10", 4000, 0.9, limit_s=3720.0, cores=30)
        rig.hook.cycle()
        rig.end("10", "timeout", elapsed_s=3720.0)
        wait_for(lambda: not len(rig.controller.dispatcher.attempts), pause_s=0.02)
        page = written(rig, tmp_path)
    assert 20 < float(page.figure("would-save")) <= 31 and 'id="jobs-saved"' not in page.html
    assert re.search("<h2>(.*?)<", page.html)[1] == "What observe mode would have done"


def test_an_empty_period_is_still_a_report(rig, tmp_path):
    page = written(rig, tmp_path, "--since=2001-01-01", "--until=2001-02-01")
    assert "None did in this period" in page.text


def test_the_rescue_benchmark_runs_on_the_sites_profiles(rig, tmp_path):
    for length_s in (10, 14, 18, 22, 26, 30):
        write_profile(paced(length_s, app="<b>packer"), tmp_path / "profiles")
    page = written(rig, tmp_path, "--profiles", tmp_path / "profiles")
    kept, waste = map(int, re.search(r"<b>packer (\d+)% (\d+)%", page.text).groups())
    assert "Each of 6 completed runs" in page.text and kept > 50 > waste


def test_a_job_has_its_heatmap_and_its_forecast_over_time(rig, tmp_path):
    page = written(rig, tmp_path, "10")
    page.assert_inert()
    assert len(re.search(r'class="middle" points="(.*?)"', page.html)[1].split()) > 5
    assert "read-bytes" in page.text and "asked for 1h2m" in page.text
    assert "No forecast was made" in written(rig, tmp_path, "12").text


def test_a_replay_is_reported_with_its_assumptions(tmp_path):
    row = "{0} {0}00 0 {1} 4 -1 -1 4 3600 -1 1 1 1 1 1 1 -1 -1\n"
    (tmp_path / "log.swf").write_text(
        "".join(row.format(i, 3600 - i % 2 * 900) for i in range(1, 41))
    )
    (tmp_path / "replay.json").write_text(cli("replay", tmp_path / "log.swf", "--json").out)
    done = cli("report", "--replay", tmp_path / "replay.json", "-o", tmp_path / "r.html")
    assert done.status == 0, done.err
    page = Page((tmp_path / "r.html").read_text())
    assert page.figure("timed-out") == "80" and "A flat grace for all" in page.text
    assert "--overrun" in page.text and 'max_extension = "50%"' in page.text
    assert "replay --json" in cli("report", "--replay", tmp_path / "log.swf").err


@pytest.mark.parametrize("arguments", ["--since=soon", "--since=1d --until=2d", "7 --since=1d"])
def test_a_period_that_makes_no_sense_is_refused(arguments):
    done = cli("report", *arguments.split())
    assert done.status == 2 and done.err.count("\n") == 1


def test_a_browser_shows_a_hostile_name_as_text(rig, tmp_path):
    written(rig, tmp_path, "10")
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    command = [needs.program("chromium"), "--headless", "--no-first-run", "--dump-dom"]
    command += [f"--disable-{name}" for name in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'browser'}"]
    dom = subprocess.check_output([*command, (tmp_path / "report.html").as_uri()], text=True)
    page = Page(dom)
    page.assert_inert()
    assert "<title>lastlap: Job 10</title>" in dom and '<script>document.title="owned"' in page.text
