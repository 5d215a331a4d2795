"""Each metric, on a loop whose value is known by construction."""

import pytest

from lastlap.core import mica
from tests.daemon.node.mica.programs import counts_of, looping, x86_64_only

pytestmark = x86_64_only


def walk(step):
    return f"add rcx, {step}; and rcx, 0x7fffff"


def nops(count):
    return "; ".join(["nop"] * count)


XORSHIFT = "; ".join(
    f"mov rax, r8; {shift}; xor r8, rax" for shift in ("shl rax, 13", "shr rax, 7", "shl rax, 17")
)

CASES = {
    "a register used 16 instructions later": (f"inc rax; {nops(14)}", mica.REGISTER_DISTANCE, 1),
    "a register used 17 instructions later": (f"inc rax; {nops(15)}", mica.REGISTER_DISTANCE, 0),
    "one fresh and one old register": ("add rax, rbx", mica.REGISTER_DISTANCE, 0.5),
    "a branch always taken": ("test r8, r8; jnz 1f; nop; 1:", mica.BRANCH_PREDICTABILITY, 1),
    "a branch that alternates": ("xor ecx, 1; jz 1f; nop; 1:", mica.BRANCH_PREDICTABILITY, 0.98),
    "one multiply in four": ("imul rax, rbx; nop; nop", mica.MULTIPLY_SHARE, 0.25),
    "two multiplies in five": ("mulsd xmm0, xmm1; mul r8; nop; nop", mica.MULTIPLY_SHARE, 0.4),
    "a new block in every four": (f"mov al, [rbx + rcx]; {walk(32)}", mica.WORKING_SET, 0.25),
    "a new block in every sixteen": (f"mov al, [rbx + rcx]; {walk(8)}", mica.WORKING_SET, 1 / 16),
    "an address that is only computed": (f"lea rax, [rbx + rcx]; {walk(32)}", mica.WORKING_SET, 0),
    "one fixed and one moving load": (
        f"mov rax, [rip + data]; mov rdx, [rbx + rcx]; {walk(8)}",
        mica.LOCAL_LOAD_0,
        0.5,
    ),
    "one load in three near the one before": (
        "mov rax, [rbx]; mov rax, [rbx + 8]; mov rax, [rbx + 512]",
        mica.GLOBAL_LOAD_8,
        1 / 3,
    ),
    "stores 8 bytes apart": (f"mov [rbx + rcx], al; {walk(8)}", mica.LOCAL_STORE_8, 1),
    "stores 9 bytes apart": (f"mov [rbx + rcx], al; {walk(9)}", mica.LOCAL_STORE_8, 0),
    "vector stores end to end": (f"movups [rbx + rcx], xmm0; {walk(16)}", mica.LOCAL_STORE_8, 1),
    "stores 4096 bytes apart": (f"mov [rbx + rcx], al; {walk(4096)}", mica.LOCAL_STORE_4096, 1),
    "stores 4097 bytes apart": (f"mov [rbx + rcx], al; {walk(4097)}", mica.LOCAL_STORE_4096, 0),
}


def sampled(job, count=2):
    return counts_of(job.pid, count).metrics()


@pytest.mark.parametrize("case", CASES)
def test_a_metric_has_the_value_built_into_the_loop(case, tmp_path):
    body, metric, expected = CASES[case]
    with looping(tmp_path, body) as job:
        assert sampled(job)[metric] == pytest.approx(expected, abs=0.021)


def test_a_random_branch_is_predicted_half_the_time(tmp_path):
    with looping(tmp_path, f"{XORSHIFT}; test r8b, 16; jz 1f; nop; 1:") as job:
        assert sampled(job, 36)[mica.BRANCH_PREDICTABILITY] == pytest.approx(0.5, abs=0.12)


def test_a_metric_with_nothing_to_count_is_missing_rather_than_zero(tmp_path):
    with looping(tmp_path, "inc rax") as job:
        metrics = sampled(job)
    assert metrics[mica.MULTIPLY_SHARE] == 0
    assert mica.LOCAL_STORE_8 not in metrics
    assert mica.BRANCH_PREDICTABILITY not in metrics
