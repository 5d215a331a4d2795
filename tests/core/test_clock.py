import time

import pytest

from lastlap.core.clock import steady_time, stepped_s


@pytest.mark.parametrize("jump_s", [365 * 86400, -3600])
def test_steady_time_ignores_a_jump_of_the_system_clock_and_the_jump_is_known(monkeypatch, jump_s):
    true, before, stepped = time.time, steady_time(), stepped_s()
    monkeypatch.setattr(time, "time", lambda: true() + jump_s)
    assert 0 <= steady_time() - before < 600
    assert stepped_s() - stepped == jump_s
