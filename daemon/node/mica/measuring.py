"""Counts the eight metrics over one burst of executed instructions."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from lastlap.core import mica
from lastlap.daemon.node.mica.counts import BurstCounts
from lastlap.daemon.node.mica.decoding import Instruction
from lastlap.daemon.node.mica.ptrace import Registers

NEAR_INSTRUCTIONS = 16
BLOCK_BYTES = 32
BRANCH_HISTORY = 12

#: An instruction, and the registers just before it ran.
Step = tuple[Instruction, Registers]


def measure(steps: Sequence[Step]) -> BurstCounts:
    counts = BurstCounts(bursts=1)
    for instruction, _ in steps:
        counts.count(mica.MULTIPLY_SHARE, instruction.multiplies)
    _count_dependences(steps, counts)
    _count_branches(steps, counts)
    _count_memory(steps, counts)
    return counts


def _count_dependences(steps: Sequence[Step], counts: BurstCounts) -> None:
    written: dict[int, int] = {}
    for now, (instruction, _) in enumerate(steps):
        # Any earlier, a register's producer could be near and yet before the burst.
        if now >= NEAR_INSTRUCTIONS:
            for register in instruction.reads:
                near = now - written.get(register, -1) <= NEAR_INSTRUCTIONS
                counts.count(mica.REGISTER_DISTANCE, near)
        written.update(dict.fromkeys(instruction.writes, now))


def _count_branches(steps: Sequence[Step], counts: BurstCounts) -> None:
    """Prediction by partial matching, with a history for each branch and one shared table."""
    histories: dict[int, str] = {}
    votes: dict[str, int] = {}
    for address, taken in _branches(steps):
        history = histories.get(address, "")
        contexts = [history[start:] for start in range(len(history) + 1)]
        longest = next(
            (i for i, context in enumerate(contexts) if votes.get(context)), len(history)
        )
        # A burst is so short that first sightings would swamp the figure.
        if history:
            counts.count(
                mica.BRANCH_PREDICTABILITY, (votes.get(contexts[longest], 0) >= 0) == taken
            )
        # Update exclusion: contexts shorter than the one that predicted learn nothing.
        for context in contexts[: longest + 1]:
            votes[context] = votes.get(context, 0) + (1 if taken else -1)
        histories[address] = (history + "NT"[taken])[-BRANCH_HISTORY:]


def _branches(steps: Sequence[Step]) -> Iterator[tuple[int, bool]]:
    for (instruction, before), (_, after) in pairwise(steps):
        if instruction.falls_to is not None:
            yield before.rip, after.rip != instruction.falls_to


def _count_memory(steps: Sequence[Step], counts: BurstCounts) -> None:
    blocks: set[int] = set()
    earlier: dict[tuple[int, int], range] = {}
    last_load: range | None = None
    for instruction, registers in steps:
        for slot, operand in enumerate(instruction.operands):
            start = operand.address(registers)
            place = range(start, start + operand.size)
            blocks.update(range(start // BLOCK_BYTES, place[-1] // BLOCK_BYTES + 1))
            local = earlier.get((registers.rip, slot))
            earlier[registers.rip, slot] = place
            if operand.loads:
                if local:
                    counts.count(mica.LOCAL_LOAD_0, start == local.start)
                if last_load:
                    counts.count(mica.GLOBAL_LOAD_8, _stride(last_load, start) <= 8)
                last_load = place
            if operand.stores and local:
                counts.count(mica.LOCAL_STORE_8, _stride(local, start) <= 8)
                counts.count(mica.LOCAL_STORE_4096, _stride(local, start) <= 4096)
    counts.hits[mica.WORKING_SET] = len(blocks)
    counts.trials[mica.WORKING_SET] = len(steps)


def _stride(previous: range, start: int) -> int:
    """From the nearer end of the previous access, so that vectorising a loop changes nothing."""
    return min(abs(start - previous.start), abs(start - previous[-1]))
