"""What a cluster's controller tells the outside: its metrics, each decision, and notices."""

import logging
from wsgiref.simple_server import WSGIServer

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

from lastlap.core.config.controller import ControllerConfig
from lastlap.daemon.controller.metrics import Metrics
from lastlap.daemon.controller.notices.delivery import NoticeDelivery
from lastlap.daemon.controller.notifier import Notifier
from lastlap.daemon.controller.service import Controller
from lastlap.daemon.controller.store.journal_queries import NewDecisions

log = logging.getLogger(__name__)

MEASURE_S = 5.0


class Monitoring:
    """Neither a taken port nor a failing command keeps the controller from forecasting."""

    def __init__(self, settings: ControllerConfig, controller: Controller) -> None:
        #: May be replaced from the controller's thread.
        self.settings = settings
        self._feed = NewDecisions(controller.db)
        self._notifier = Notifier()
        self._delivery = NoticeDelivery(controller.db, controller.dispatcher.notices)
        self._metrics = Metrics(controller, self._notifier.counts, self._delivery.counts)
        self._registry = CollectorRegistry()
        self._registry.register(self._metrics)  # type: ignore[arg-type,unused-ignore]
        ProcessCollector(registry=self._registry)
        self._server: WSGIServer | None = None
        self._address = ""
        controller.add_periodic(0.1, self._delivery.step)
        controller.add_periodic(0.5, self._follow)
        controller.add_periodic(MEASURE_S, self._measure)

    def close(self) -> None:
        self._notifier.close()
        self._delivery.close()
        self._stop_serving()

    def _follow(self, _: float) -> None:
        for decision in self._feed.poll():
            self._metrics.count(decision)
            if self.settings.on_decision:
                self._notifier.tell(self.settings.on_decision, decision)

    def _measure(self, now: float) -> None:
        address, tried = self.settings.metrics, self._address
        if address != tried:
            self._stop_serving()
        self._address = address
        if not address:
            return
        self._metrics.measure(now)
        if self._server is None:
            host, _, port = address.rpartition(":")
            host = "0.0.0.0" if host == "*" else host.strip("[]")
            try:
                self._server = start_http_server(int(port), host, self._registry)[0]
                log.info("metrics are at http://%s/metrics", address)
            except OSError as error:
                if address != tried:
                    log.warning("no metrics until %s is free: %s", address, error.strerror)

    def _stop_serving(self) -> None:
        if self._server is not None:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
