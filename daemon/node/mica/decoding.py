"""What one x86-64 instruction reads, writes and does, as far as the metrics care."""

from dataclasses import dataclass
from functools import lru_cache

import iced_x86 as iced

from lastlap.daemon.node.mica.ptrace import REGISTER_NAMES, Registers

_Access = iced.OpAccess
_CHANGES = {_Access.READ_WRITE, _Access.READ_COND_WRITE}
_READS = {_Access.READ, _Access.COND_READ, *_CHANGES}
_WRITES = {_Access.WRITE, _Access.COND_WRITE, *_CHANGES}
_FIELDS = {getattr(iced.Register, name.upper(), None): name for name in REGISTER_NAMES}
_SEGMENT_BASES = {iced.Register.FS: "fs_base", iced.Register.GS: "gs_base"}
#: Fused multiply-adds count as multiplies.
_MULTIPLIES = {
    number
    for name, number in vars(iced.Mnemonic).items()
    if any(part in name for part in ("MUL", "MADD", "MSUB"))
}
_FACTORY = iced.InstructionInfoFactory()


@dataclass(frozen=True)
class Operand:
    """A place in memory: a displacement plus scaled registers."""

    displacement: int
    scaled: tuple[tuple[str, int], ...]
    mask: int
    segment: str | None
    size: int
    loads: bool
    stores: bool

    def address(self, registers: Registers) -> int:
        offset: int = sum(getattr(registers, name) * scale for name, scale in self.scaled)
        base: int = getattr(registers, self.segment) if self.segment else 0
        return (base + ((self.displacement + offset) & self.mask)) % 2**64


@dataclass(frozen=True)
class Instruction:
    reads: frozenset[int]
    writes: frozenset[int]
    operands: tuple[Operand, ...]
    multiplies: bool
    #: For a conditional branch, the address at which it goes on when it is not taken.
    falls_to: int | None


@lru_cache(maxsize=4096)
def decode(code: bytes, address: int) -> Instruction:
    """Flags and segment registers carry no dependence, and gathers and scatters no address."""
    instruction = iced.Decoder(64, code, ip=address).decode()
    info = _FACTORY.info(instruction)
    used = [
        (iced.RegisterExt.full_register(use.register), use.access)
        for use in info.used_registers()
        if not iced.RegisterExt.is_segment_register(use.register)
    ]
    branches = instruction.flow_control == iced.FlowControl.CONDITIONAL_BRANCH
    # A repeated string instruction has no size of its own, but each step moves one element.
    element = iced.MemorySizeExt.size(instruction.memory_size)
    return Instruction(
        reads=frozenset(register for register, access in used if access in _READS),
        writes=frozenset(register for register, access in used if access in _WRITES),
        operands=tuple(_operand(use, element) for use in info.used_memory() if not use.vsib_size),
        multiplies=instruction.mnemonic in _MULTIPLIES,
        falls_to=instruction.next_ip if branches else None,
    )


def _operand(use: iced.UsedMemory, element: int) -> Operand:
    parts = ((use.base, 1), (use.index, use.scale))
    fields = ((_FIELDS.get(iced.RegisterExt.full_register(r)), scale) for r, scale in parts)
    return Operand(
        displacement=use.displacement,
        scaled=tuple((name, scale) for name, scale in fields if name),
        mask=2**32 - 1 if use.address_size == iced.CodeSize.CODE32 else 2**64 - 1,
        segment=_SEGMENT_BASES.get(use.segment),
        size=iced.MemorySizeExt.size(use.memory_size) or element or 1,
        loads=use.access in _READS,
        stores=use.access in _WRITES,
    )
