"""Generates genomes, sequencing reads, alignments and proteins."""

from typing import BinaryIO

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Letters = NDArray[np.uint8]

_BASES = np.frombuffer(b"ACGT", np.uint8)
_RESIDUES = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
_QUALITIES = np.frombuffer(b"#,:FFFFF", np.uint8)
_GENOME_BASES = 3_000_000
_QUERY_RESIDUES = 350


def genome(file: BinaryIO, rng: Generator) -> None:
    """The reference that `reads` and `alignments` draw from when they have the same seed."""
    _fasta(file, "chr1", _drawn(rng, _BASES, _GENOME_BASES))


def reads(
    file: BinaryIO, rng: Generator, *, size: int, length: int = 150, errors: float = 0.03
) -> None:
    """`size` reads in FASTQ, with the share `errors` of their bases drawn again."""
    reference = _drawn(rng, _BASES, _GENOME_BASES)
    for index, start in enumerate(rng.integers(0, _GENOME_BASES - length, size)):
        bases = _mutated(rng, reference[start : start + length], _BASES, errors)
        file.write(b"@r%d\n%b\n+\n%b\n" % (index, bases.tobytes(), b"F" * length))


def alignments(file: BinaryIO, rng: Generator, *, size: int, length: int = 100) -> None:
    """`size` aligned reads in SAM, unsorted."""
    reference = _drawn(rng, _BASES, _GENOME_BASES).tobytes()
    qualities = _drawn(rng, _QUALITIES, _GENOME_BASES).tobytes()
    file.write(b"@HD\tVN:1.6\tSO:unsorted\n@SQ\tSN:chr1\tLN:%d\n" % _GENOME_BASES)
    places = rng.integers(0, _GENOME_BASES - length, (2, size)).tolist()
    file.writelines(
        b"r%d\t0\tchr1\t%d\t60\t%dM\t*\t0\t0\t%b\t%b\n"
        % (index, at + 1, length, reference[at : at + length], qualities[other : other + length])
        for index, (at, other) in enumerate(zip(*places, strict=True))
    )


def query(file: BinaryIO, rng: Generator) -> None:
    """The protein that has relatives among the `proteins` of the same seed."""
    _fasta(file, "query", _drawn(rng, _RESIDUES, _QUERY_RESIDUES))


def proteins(
    file: BinaryIO, rng: Generator, *, size: int, length: int = 350, related: float = 0.01
) -> None:
    """`size` proteins of about `length` residues; the share `related` descend from the query."""
    ancestor = _drawn(rng, _RESIDUES, _QUERY_RESIDUES)
    for index in range(size):
        if rng.random() < related:
            protein = _mutated(rng, ancestor, _RESIDUES, rng.uniform(0.2, 0.7))
        else:
            protein = _drawn(rng, _RESIDUES, int(length * rng.uniform(0.5, 1.5)))
        _fasta(file, f"p{index}", protein)


def family(
    file: BinaryIO,
    rng: Generator,
    *,
    size: int,
    length: int = 1000,
    drift: float = 0.05,
    deletions: int = 0,
) -> None:
    """`size` genes evolved along a random tree. With no `deletions` they are already aligned."""
    genes = [_drawn(rng, _BASES, length)]
    while len(genes) < size:
        parent = genes.pop(int(rng.integers(len(genes))))
        genes += [_mutated(rng, parent, _BASES, drift * rng.uniform(0.2, 1.8)) for _ in range(2)]
    for index, gene in enumerate(genes):
        gaps = rng.integers(0, length - 3, deletions)[:, None] + np.arange(3)
        _fasta(file, f"g{index}", np.delete(gene, gaps.ravel()))


def _drawn(rng: Generator, alphabet: Letters, count: int) -> Letters:
    return alphabet[rng.integers(0, len(alphabet), count)]


def _mutated(rng: Generator, letters: Letters, alphabet: Letters, share: float) -> Letters:
    redrawn = rng.random(len(letters)) < share
    return np.where(redrawn, _drawn(rng, alphabet, len(letters)), letters)


def _fasta(file: BinaryIO, name: str, letters: Letters) -> None:
    whole = letters.tobytes()
    file.write(f">{name}\n".encode())
    file.writelines(whole[at : at + 70] + b"\n" for at in range(0, len(whole), 70))
