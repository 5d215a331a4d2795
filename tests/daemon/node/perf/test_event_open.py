import pytest

from lastlap.core.errors import FormatError
from lastlap.core.wire.node import MAX_CHANNELS
from lastlap.daemon.node.perf import event_open, events
from lastlap.daemon.node.perf.event_open import Code, Raw, Scaled, across_cores

MS = 1_000_000


def pmu(folder, name, **content):
    for path, text in content.items():
        file = folder / name / path.replace("__", "/").replace("_", "-")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")


@pytest.mark.parametrize(("running_ms", "total"), [(50, 12000), (100, 6000), (200, 3000)])
def test_a_multiplexed_event_is_scaled_by_its_own_share(running_ms, total):
    scaled = Scaled()
    assert scaled.add(Raw(3000, 200 * MS, running_ms * MS)) == total
    assert scaled.coverage == running_ms / 200


def test_a_scaled_total_does_not_fall_when_the_share_rises():
    scaled = Scaled()
    assert scaled.add(Raw(3000, 200 * MS, 50 * MS)) == 12000
    assert scaled.add(Raw(3010, 400 * MS, 250 * MS)) == 12010


def test_an_event_that_never_ran_is_missing_and_made_up_for_later():
    scaled = Scaled()
    assert scaled.add(Raw(0, 200 * MS, 0)) is None
    assert scaled.add(Raw(100, 400 * MS, 100 * MS)) == 400


@pytest.mark.parametrize(("order", "start"), [("little", "6310"), ("big", "c608")])
def test_the_options_lie_where_a_c_compiler_puts_them(order, start):
    """disabled, inherit, exclude_kernel, exclude_hv and enable_on_exec, on x86-64 and s390x."""
    word = event_open.bit_fields(0b1_0000_0110_0011, order)
    assert word.to_bytes(8, order).hex() == start.ljust(16, "0")


def test_a_sleeping_job_counts_a_true_zero():
    assert Scaled().add(Raw(0, 0, 0)) == 0


def test_the_cores_of_a_hybrid_cpu_add_up_unscaled():
    scaled = Scaled()
    both = across_cores([Raw(9_000_000, 200 * MS, 150 * MS), Raw(1_000_000, 200 * MS, 50 * MS)])
    assert (scaled.add(both), scaled.coverage) == (10_000_000, 1)


def test_a_hybrid_cpu_has_a_code_for_each_kind_of_core(tmp_path):
    assert events.codes_of("instructions", tmp_path) == [Code(0, 1)]
    pmu(tmp_path, "cpu_atom", type="10", cpus="8-15")
    pmu(tmp_path, "cpu_core", type="4", cpus="0-7")
    assert events.codes_of("instructions", tmp_path) == [
        Code(0, 10 << 32 | 1),
        Code(0, 4 << 32 | 1),
    ]


def test_a_cache_event_is_its_cache_access_and_result(tmp_path):
    assert events.codes_of("dTLB-store-misses", tmp_path) == [Code(3, 0x10103)]


def test_an_event_that_the_kernel_describes_is_read_from_sysfs(tmp_path):
    assert events.codes_of("mem-loads", tmp_path) == []
    pmu(
        tmp_path,
        "cpu",
        type="4",
        events__mem_loads="event=0x1cd,umask=0x1,ldlat=3",
        format__event="config:0-7,32-35",
        format__umask="config:8-15",
        format__ldlat="config1:0-15",
    )
    assert events.codes_of("mem-loads", tmp_path) == [Code(4, 1 << 32 | 0x1CD, 3)]


def test_amds_events_are_not_tried_on_another_processor(monkeypatch):
    monkeypatch.setattr(events, "is_zen2", lambda: False)
    assert events.codes_of("l1_dtlb_misses") == []


def test_each_of_the_papers_events_is_counted_or_absent_with_a_reason(perf_events):
    offer = events.probe(["awty", "cpu-cycles", "context-switches"])
    counted = {event.name for event in offer.events}
    assert counted | set(offer.absent) == set(events.SETS["awty"])
    assert "alignment-faults" in counted and not counted & set(offer.absent)
    assert len(events.SETS["awty"]) + 20 < MAX_CHANNELS


def test_a_misspelt_event_is_refused_with_the_nearest_name():
    with pytest.raises(FormatError, match="did you mean 'instructions'"):
        events.probe(["instrutions"])
