"""The bundles in use: swaps in a new one from disk, and picks the one that fits a node."""

import logging
from pathlib import Path

from lastlap.core.config.controller import ControllerConfig
from lastlap.core.errors import LastlapError
from lastlap.core.wire.admin import BundleRow
from lastlap.forecast.bundle import choose_bundle, load_bundle, read_manifest, shipped_bundle_path
from lastlap.forecast.evidence import Evidence
from lastlap.forecast.forecaster import Forecaster

log = logging.getLogger(__name__)


class BundleSet:
    """Raises at the start if a bundle is bad; later a bad one only leaves the old in place."""

    def __init__(self, config: ControllerConfig) -> None:
        self.reconfigure(config)

    def reconfigure(self, config: ControllerConfig) -> None:
        paths = config.bundles or [shipped_bundle_path()]
        self._loaded = {path: Forecaster.of(load_bundle(path), config.multi_node) for path in paths}
        self._config = config
        self._problems: dict[Path, str] = {}

    def refresh(self) -> None:
        """Loads each bundle whose version on disk has changed."""
        for path, old in self._loaded.items():
            try:
                if read_manifest(path).version != old.bundle.version:
                    new = Forecaster.of(load_bundle(path), self._config.multi_node)
                    self._loaded[path] = new
                    log.info("bundle %s is now version %s", path, new.bundle.version)
                self._problems.pop(path, None)
            except LastlapError as error:
                if self._problems.get(path) != str(error):
                    log.warning("keeping version %s: %s", old.bundle.version, error)
                self._problems[path] = str(error)

    def fitting(self, evidence: Evidence) -> Forecaster:
        forecasters = list(self._loaded.values())
        if len(forecasters) == 1:
            return forecasters[0]
        bundles = [forecaster.bundle for forecaster in forecasters]
        chosen = choose_bundle(bundles, evidence.machine, evidence.parts[0].channels)
        return next(f for f in forecasters if f.bundle is chosen)

    def rows(self) -> tuple[BundleRow, ...]:
        return tuple(
            BundleRow(
                path=str(path),
                version=loaded.bundle.version,
                machines=tuple(dict.fromkeys(m.kind for m in loaded.bundle.machines)),
                events=loaded.bundle.events,
                scores={name: part.scores for name, part in loaded.bundle.manifest.parts.items()},
                problem=self._problems.get(path),
            )
            for path, loaded in self._loaded.items()
        )
