import math

from lastlap.core.wire.node import Window
from lastlap.daemon.node import outbox

WINDOW = Window(key="7", uid=0, began=0, channels=(), readings=b"")


def test_a_full_outbox_keeps_final_windows():
    box = outbox.Outbox()
    for n in range(2 * outbox.MAX_HELD):
        box.put(Window(key=str(n), uid=0, began=0, channels=(), readings=b"", final=n == 0))
    assert len(box) == outbox.MAX_HELD
    assert [window.key for window in box.take()[:2]] == ["0", str(outbox.MAX_HELD + 1)]


def test_all_windows_are_due_with_the_most_urgent_until_the_last_is_sent():
    box = outbox.Outbox()
    for due in (9.0, 3.0, *[7.0] * outbox.MAX_BATCH):
        box.put(WINDOW, due)
    assert (len(box.take()), box.due) == (outbox.MAX_BATCH, 3.0)
    rest = box.take()
    assert (len(rest), box.due) == (2, math.inf)
    box.put_back(rest)
    assert box.due <= 3.0


def test_a_heartbeat_goes_with_rare_reports_and_keeps_its_period_among_frequent_ones():
    def beats(every_s):
        heartbeats, sent = outbox.Heartbeats(), []
        for now in range(1000, 1100, every_s):
            sent += [now] * heartbeats.goes_with_report(now)
            heartbeats.note_report(now, has_windows=True)
        return sent

    assert beats(28) == [1000, 1028, 1056, 1084]
    assert beats(1) == [1000, 1030, 1060, 1090]
