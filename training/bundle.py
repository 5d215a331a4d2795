"""Writes a model bundle from the parts that the trainers hand in."""

import fcntl
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from lastlap.core.atomic_write import write_whole
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.escaping import printable
from lastlap.core.machine import Machine
from lastlap.core.profiles import Profile
from lastlap.forecast.bundle import (
    FILE_NAME,
    MANIFEST,
    Manifest,
    PartEntry,
    load_bundle,
    read_manifest,
    stored_name,
)

MODEL_CARD = "MODEL_CARD.md"

_replace = partial(write_whole, durable=True)


@dataclass(frozen=True, kw_only=True)
class Part:
    """One trainer's share of a bundle."""

    name: str
    #: Anything that msgspec encodes; `Bundle.part(name, type)` reads it back.
    data: object
    #: ONNX files by name, each starting with the part's name; `Bundle.session` opens them.
    models: Mapping[str, bytes] = field(default_factory=dict)
    machines: Sequence[Machine] = ()
    #: The channels that its models cannot do without.
    events: Sequence[str] = ()
    scores: Mapping[str, float | None] = field(default_factory=dict)
    #: Its section of the model card, in Markdown, from its own `##` heading on.
    card: str = ""


def machines_of(profiles: Sequence[Profile]) -> tuple[Machine, ...]:
    """One machine of each type that the profiles were recorded on."""
    return tuple({profile.machine.kind: profile.machine for profile in profiles}.values())


def card_text(text: str) -> str:
    """Escapes a user's text, such as a program's name, for the model card."""
    return "".join(f"\\{c}" if c in "\\`*[]<>|&!#~" else c for c in printable(text))


def card_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> list[str]:
    """The lines of a Markdown table."""
    lines = [f"| {' | '.join(card_text(str(cell)) for cell in row)} |" for row in (columns, *rows)]
    return [lines[0], "|---" * len(columns) + "|", *lines[1:]]


def write_bundle(folder: Path, parts: Sequence[Part], *, keep_others: bool = False) -> Manifest:
    """Makes `folder` a bundle of these parts, with `keep_others` beside those it already has.

    Replacing the manifest is the one step that switches from the old bundle to the new. Files
    that no manifest listed are left alone.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            old = _old_manifest(folder, keep_others)
            entries = dict(old.parts) if keep_others else {}
            entries |= {part.name: _store(folder, part) for part in parts}
            manifest = _manifest(entries)
            _replace(folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
            _replace(folder / MODEL_CARD, _card(manifest).encode())
            for name, sha256 in old.files.items() - manifest.files.items():
                (folder / stored_name(name, sha256)).unlink(missing_ok=True)
    except OSError as error:
        raise LastlapError(f"cannot write bundle {folder}: {error.strerror}") from None
    return manifest


def check_target(folder: Path) -> None:
    """Refuses, before the long work, a folder that `write_bundle` would refuse after it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise LastlapError(f"cannot write bundle {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise LastlapError(f"cannot write bundle {folder}: Permission denied")
    _old_manifest(folder, keep_others=False)


def _old_manifest(folder: Path, keep_others: bool) -> Manifest:
    if not (folder / MANIFEST).exists():
        return Manifest(version="")
    if keep_others:
        return load_bundle(folder).manifest
    try:
        return read_manifest(folder)
    except FormatError as error:
        # It may be some other program's manifest.json.
        raise FormatError(f"{error}; remove it or choose another folder") from None


def _store(folder: Path, part: Part) -> PartEntry:
    contents = {f"{part.name}.json": msgspec.json.encode(part.data) + b"\n", **part.models}
    files = {}
    for name, content in contents.items():
        if not (FILE_NAME.fullmatch(name) and name.startswith(part.name)):
            raise ValueError(f"{name!r} is no name for a file of the {part.name} part")
        files[name] = hashlib.sha256(content).hexdigest()
        _replace(folder / stored_name(name, files[name]), content)
    scores = {k: None if v is None else round(float(v), 4) for k, v in part.scores.items()}
    return PartEntry(
        files=files,
        machines=tuple(part.machines),
        events=tuple(part.events),
        scores=scores,
        card=part.card.strip(),
    )


def _manifest(entries: dict[str, PartEntry]) -> Manifest:
    parts = dict(sorted(entries.items()))
    digest = hashlib.sha256(msgspec.json.encode([entry.files for entry in parts.values()]))
    return Manifest(version=digest.hexdigest()[:12], parts=parts)


def _card(manifest: Manifest) -> str:
    entries = manifest.parts.values()
    kinds = sorted({card_text(machine.kind) for entry in entries for machine in entry.machines})
    events = sorted({card_text(event) for entry in entries for event in entry.events})
    head = (
        f"# Model bundle {manifest.version}\n\n"
        "`lastlap train` wrote this card. The scores hold only for jobs like the training runs.\n\n"
        f"- Parts: {', '.join(manifest.parts) or 'none'}\n"
        f"- Trained on: {'; '.join(kinds) or 'nothing'}\n"
        f"- Events: {', '.join(events) or 'none'}"
    )
    return "\n\n".join([head, *(entry.card for entry in entries if entry.card)]) + "\n"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Lustre without its flock option and NFS refuse to lock a folder; one writer is still safe.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
