"""Reads a model bundle: one flat folder of JSON and ONNX files, listed in its manifest."""

import hashlib
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from lastlap import onnx_models
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.escaping import printable
from lastlap.core.machine import Machine
from lastlap.forecast.onnx_sessions import Session, SharedGraphs, open_session

BUNDLE_FORMAT = 1
MANIFEST = "manifest.json"
#: The most that a bundle's files may hold together, since they are read into memory.
MAX_BUNDLE_BYTES = 2 << 30
MAX_MANIFEST_BYTES = 16 << 20
FILE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,120}\.(json|onnx)")
#: With more files than this, sharing sessions saves more memory than it costs.
MANY_FILES = 64

T = TypeVar("T")


class PartEntry(Struct, frozen=True, kw_only=True):
    """What the manifest says about one trainer's share of the bundle."""

    #: SHA-256 by file name. The part's own data is `NAME.json`.
    files: dict[str, str]
    machines: tuple[Machine, ...] = ()
    #: The channels that its models read.
    events: tuple[str, ...] = ()
    scores: dict[str, float | None] = {}
    #: Its section of the model card, in Markdown.
    card: str = ""


class Manifest(Struct, frozen=True, kw_only=True):
    """The bundle's table of contents."""

    format: int = BUNDLE_FORMAT
    #: Follows from the files' content, so equal versions give equal answers.
    version: str
    parts: dict[str, PartEntry] = {}

    @property
    def files(self) -> dict[str, str]:
        return {name: sha for part in self.parts.values() for name, sha in part.files.items()}


class Bundle:
    """A checked bundle, wholly in memory: what happens to its folder later changes nothing."""

    def __init__(self, path: Path, manifest: Manifest, contents: dict[str, bytes]) -> None:
        self.path = path
        self.manifest = manifest
        self._contents = contents
        self._open = SharedGraphs().open if len(contents) > MANY_FILES else open_session
        # A file's bytes are let go once it has become one of these.
        self._sessions: dict[str, Session] = {}
        self._parts: dict[tuple[str, object], Any] = {}

    @property
    def version(self) -> str:
        return self.manifest.version

    @property
    def machines(self) -> tuple[Machine, ...]:
        """The hardware that it was trained on."""
        parts = self.manifest.parts.values()
        return tuple(dict.fromkeys(machine for part in parts for machine in part.machines))

    @property
    def events(self) -> tuple[str, ...]:
        """The channels that its models read."""
        return tuple(sorted({e for part in self.manifest.parts.values() for e in part.events}))

    def part(self, name: str, kind: type[T]) -> T | None:
        """One trainer's data, or `None` if the bundle has no such part. A part has one kind."""
        if name not in self.manifest.parts:
            return None
        if (name, kind) not in self._parts:
            file = f"{name}.json"
            try:
                self._parts[name, kind] = msgspec.json.decode(self._content(file), type=kind)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                cause = printable(str(error))
                raise FormatError(f"bundle {self.path} has a bad {name} part: {cause}") from None
            del self._contents[file]
        data: T = self._parts[name, kind]
        return data

    def session(self, file: str) -> Session:
        """An ONNX file's onnxruntime session, made at first use."""
        if file not in self._sessions:
            self._sessions[file] = self._open(self._content(file), f"{self.path}: {file}")
            del self._contents[file]
        return self._sessions[file]

    def _content(self, file: str) -> bytes:
        if file not in self._contents:
            raise FormatError(f"bundle {self.path} is damaged: its manifest lacks {file!r}")
        return self._contents[file]


def shipped_bundle_path() -> Path:
    return Path(onnx_models.__file__).resolve().parent


def stored_name(file: str, sha256: str) -> str:
    """A file's name on disk. With its checksum in it, a new bundle overwrites no file in use."""
    stem, _, suffix = file.rpartition(".")
    return f"{stem}.{sha256[:8]}.{suffix}"


def read_manifest(path: Path) -> Manifest:
    if not (path / MANIFEST).is_file():
        raise LastlapError(f"{path} is not a model bundle: it has no {MANIFEST}")
    text = _read(path, MANIFEST, MAX_MANIFEST_BYTES)
    try:
        # Unlike msgspec, json takes the byte-order mark or UTF-16 that an editor may leave.
        fields = json.loads(text)
        found = fields.get("format") if isinstance(fields, dict) else None
        if not isinstance(found, int):
            raise ValueError("it gives no format version")
        if found > BUNDLE_FORMAT:
            raise FormatError(f"bundle {path} has format {found}, from a newer lastlap")
        manifest = msgspec.convert(fields, Manifest)
        if not manifest.version.isprintable():
            raise ValueError(f"{manifest.version!r} is no version")
        for name, sha256 in manifest.files.items():
            if not (FILE_NAME.fullmatch(name) and re.fullmatch("[0-9a-f]{64}", sha256)):
                raise ValueError(f"{name!r} has a bad name or checksum")
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise FormatError(f"bundle {path} is damaged: {MANIFEST}: {error}") from None
    return manifest


def load_bundle(path: Path) -> Bundle:
    """Reads every file and checks it against the manifest."""
    manifest = read_manifest(path)
    contents = {}
    room = MAX_BUNDLE_BYTES
    for name, sha256 in manifest.files.items():
        stored = stored_name(name, sha256)
        contents[name] = _read(path, stored, room)
        room -= len(contents[name])
        if hashlib.sha256(contents[name]).hexdigest() != sha256:
            raise FormatError(f"bundle {path} is damaged: {stored} does not match its checksum")
    return Bundle(path, manifest, contents)


def choose_bundle(
    bundles: Sequence[Bundle], machine: Machine, channels: Collection[str]
) -> Bundle | None:
    """The bundle that fits a node best; the earlier of equals.

    First come those whose events the node counts, then those trained on its machine type. Among
    these more events are better; on other hardware fewer carry over better.
    """

    def fit(bundle: Bundle) -> tuple[bool, bool, bool, int, int]:
        events = set(bundle.events)
        missing = len(events.difference(channels))
        same = any(trained.kind == machine.kind for trained in bundle.machines)
        return bool(events), not missing, same, -missing, len(events) if same else -len(events)

    return max(bundles, key=fit, default=None)


def _read(folder: Path, name: str, most: int) -> bytes:
    path = folder / name
    try:
        if not path.is_file():
            raise FormatError(f"bundle {folder} is damaged: {name} is missing")
        if path.stat().st_size > most:
            raise FormatError(f"bundle {folder} is too large: {name} passes {most >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise LastlapError(f"cannot read {path}: {error.strerror}") from None
