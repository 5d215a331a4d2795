from contextlib import closing

import pytest

from lastlap.core.wire.hook import Lease
from lastlap.daemon.controller.notices.delivery import NoticeDelivery
from tests.daemon.controller.site import Site, windows_of
from tests.paced import paced
from tests.plugin.stage import configured, wait_for

ACT = '[extend]\nmode = "act"\n'


class NoticeSite(Site):
    """It has seen ann's program run three times, and so can forecast it."""

    def __init__(self, folder):
        self.folder = folder
        super().__init__(folder)
        self.teach(*(paced(length_s) for length_s in (600, 900, 1500)))

    def restart(self):
        super().restart()
        self.delivery = NoticeDelivery(self.db, self.dispatcher.notices)
        self._stack.callback(self.delivery.close)

    def configure(self, notices="", rest=ACT):
        self.config = configured(self.folder, f"{rest}\n[notices]\n{notices}")
        self.dispatcher.reconfigure(self.config)

    def run(self, profile, share, limit_s, count=1, **fields):
        """Runs jobs side by side up to that share of the profile, checking them as they go."""
        jobs = [self.new_job(limit_s=limit_s, requested_s=limit_s, **fields) for _ in range(count)]
        self.show(*jobs)
        for windows in zip(*(windows_of(profile, j, j.start, share) for j in jobs), strict=True):
            self.report(windows)
            self.tick()
        return jobs[0] if count == 1 else jobs

    def tick(self, seconds=0):
        self.now += seconds
        self.show()
        while self.dispatcher.history.catch_up(self.now):
            pass
        self.dispatcher.go_round(self.now)
        self.dispatcher.send_digests(self.now)

    def notices(self):
        return self.dispatcher.notices.store._select("1")

    def waiting(self):
        return [name for (name,) in self.db.execute("SELECT channel FROM deliveries ORDER BY 1")]

    def deliver(self, until=None):
        until = until or (lambda: not set(self.waiting()) - {"comment"})
        wait_for(until, 60, lambda: self.delivery.step(self.now), pause_s=0.01)

    def comments(self):
        return self.ask(Lease(holder="hook", for_s=60)).comments


@pytest.fixture
def site(tmp_path):
    with closing(NoticeSite(tmp_path)) as site:
        yield site
