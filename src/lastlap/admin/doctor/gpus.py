"""Checks that this node's GPUs can be read, and that the node's unit may open them."""

from collections.abc import Iterator
from contextlib import closing

from lastlap.admin.doctor import units
from lastlap.core.checks import Check
from lastlap.core.config import Config
from lastlap.core.gpus import inventory
from lastlap.daemon.node.gpu.monitor import PATIENCE_S, GpuMonitor

_LOOK = "check whether `nvidia-smi` works here"
_DROP_IN = "run `deploy/systemd/install.sh node-gpus` and restart lastlap-node"


def checks(config: Config) -> Iterator[Check]:
    """A node without a driver has nothing to say."""
    if (monitor := GpuMonitor.start()) is None:
        return
    with closing(monitor):
        answered = monitor.looked.wait(PATIENCE_S)
    models, trouble = monitor.models, monitor.trouble if answered else "the driver does not answer"
    if not config.node.gpus:
        if models:
            yield Check("gpus", "ok", f"not read: {inventory(models)}; to read them, set node.gpus")
        return
    if trouble:
        yield Check("gpus", "warn", trouble, _LOOK)
    if models and units.hides_devices(config):
        yield Check("gpus", "warn", "lastlap-node may not open the GPUs", _DROP_IN)
    elif models:
        yield Check("gpus", "ok", f"can be read: {inventory(models)}")
