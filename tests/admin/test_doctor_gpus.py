import pytest
from msgspec.structs import replace

from lastlap.admin.doctor import gpus, units
from lastlap.core.config.initial import InitialSettings
from lastlap.daemon.node.gpu import monitor
from lastlap.daemon.node.gpu.driver import GpuDriverError, GpuSample

GOOD, LOST = GpuSample(id="0", model="A100"), GpuSample(id="1", trouble="GPU is lost")


def refuse():
    raise GpuDriverError("NVML says: Driver Not Loaded")


@pytest.mark.parametrize(
    ("read", "on", "private", "expected"),
    [
        (None, True, "yes", []),
        (lambda: [GOOD, GOOD], True, "no", [("ok", "2 x A100")]),
        (lambda: [GOOD], False, "yes", [("ok", "set node.gpus")]),
        (lambda: [GOOD], True, "yes", [("warn", "install.sh node-gpus")]),
        (lambda: [GOOD, LOST], True, "no", [("warn", "GPU 1: GPU is lost"), ("ok", "1 x A100")]),
        (refuse, True, "no", [("warn", "Driver Not Loaded")]),
    ],
)
def test_doctor_says_whether_the_gpus_are_read(monkeypatch, read, on, private, expected):
    monkeypatch.setattr(monitor, "installed_driver", lambda: read)
    monkeypatch.setattr(units, "_properties", lambda *_: {"PrivateDevices": private})
    config = InitialSettings().config()
    checks = gpus.checks(replace(config, node=replace(config.node, gpus=on)))
    for check, (state, words) in zip(checks, expected, strict=True):
        assert check.state == state and words in repr(check)
