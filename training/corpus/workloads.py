"""Reads a list of workloads from TOML and expands it into cases: one program on one input."""

import hashlib
import importlib.util
import re
import shlex
import shutil
import sys
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from lastlap.core.durations import parse_duration
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.mica import SAMPLE_S
from lastlap.core.text_files import read_text
from lastlap.training.corpus.generators import GENERATORS

LIST_VERSION = 1
SHIPPED = Path(__file__).with_name("workloads.toml")
#: The shipped lists, by the name of their group.
GROUPS = {"general": SHIPPED, "step-count": SHIPPED.with_name("step-count.toml")}
MAX_LIST_BYTES = 1 << 20

Settings = dict[str, str | int | float]
#: Usable as a file name, and so unable to point outside a case's folder.
Name = Annotated[str, Meta(pattern=r"^\w[\w.+-]*\Z", max_length=80)]
Runs = Annotated[int, Meta(ge=1, le=1000)]


class WorkloadSpec(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One program. In any text, `{name}` stands for that setting of the input."""

    app: Name
    command: str
    inputs: Annotated[dict[Name, Settings], Meta(min_length=1)]
    #: Programs, and the Debian package of each.
    needs: dict[str, str] = {}
    #: Python modules, and the PyPI package of each.
    needs_python: dict[str, str] = {}
    #: Input files, and the generator of each.
    generate: dict[Name, str] = {}
    #: Input files, and the text of each.
    files: dict[Name, str] = {}
    #: A shell script, run once for each input after its files are made.
    build: str = ""
    stdin: Name | None = None
    #: Where the program's standard output goes if it is data; otherwise it joins the log.
    stdout: Name | None = None
    env: dict[str, str] = {}
    tags: dict[str, str] = {}
    by_rank: bool = False
    #: Takes instruction bursts all through the run, and not only at its start.
    mica_whole_run: bool = False
    runs: Runs | None = None


class _List(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = LIST_VERSION
    runs: Runs = 3
    env: dict[str, str] = {}
    workload: Annotated[list[WorkloadSpec], Meta(min_length=1)]


class WorkloadCase(Struct, frozen=True, kw_only=True):
    """A workload on one of its inputs, with every placeholder filled in."""

    workload: WorkloadSpec
    input: str
    settings: Settings
    command: list[str]
    files: dict[str, str]
    build: str
    env: dict[str, str]
    tags: dict[str, str]
    runs: int
    #: Ends a run that is meant never to finish.
    walltime_s: float | None
    #: How long its instruction bursts go on.
    mica_sample_s: float
    #: Changes whenever the list describes this case differently.
    recipe: str

    @property
    def app(self) -> str:
        return self.workload.app

    @property
    def name(self) -> str:
        return f"{self.app}/{self.input}"


def read_cases(path: Path = SHIPPED) -> list[WorkloadCase]:
    """Every workload on every one of its inputs, in the order of the list."""
    text = read_text(path, MAX_LIST_BYTES)
    try:
        table = tomllib.loads(text)
        if isinstance(version := table.get("version"), int) and version > LIST_VERSION:
            raise ValueError(f"format {version} is from a newer lastlap")
        listed = msgspec.convert(table, _List)
        cases = [
            _case(listed, workload, name, path.resolve().parent)
            for workload in listed.workload
            for name in workload.inputs
        ]
    except (ValueError, RecursionError, FormatError, msgspec.ValidationError) as error:
        raise FormatError(f"{path}: {error}") from None
    seen: set[str] = set()
    for case in cases:
        if case.name in seen:
            raise FormatError(f"{path}: {case.name} is listed twice")
        seen.add(case.name)
    return cases


def chosen(cases: Sequence[WorkloadCase], names: Iterable[str]) -> list[WorkloadCase]:
    """The cases named as `APP` or `APP/INPUT`; all of them if none is named."""
    wanted = set(names)
    if unknown := wanted - {case.app for case in cases} - {case.name for case in cases}:
        raise LastlapError(
            f"no workload is called {', '.join(sorted(unknown))}; `lastlap corpus list` names them"
        )
    return [case for case in cases if not wanted or wanted & {case.app, case.name}]


def missing(cases: Sequence[WorkloadCase]) -> str:
    """Says what these cases need that is not installed, and how to get it; empty if nothing."""
    programs = {
        program: package
        for case in cases
        for program, package in case.workload.needs.items()
        if shutil.which(program) is None
    }
    modules = {
        module: package
        for case in cases
        for module, package in case.workload.needs_python.items()
        if importlib.util.find_spec(module.partition(".")[0]) is None
    }
    return "; ".join(
        f"{', '.join(absent)} ({installer} install {' '.join(dict.fromkeys(absent.values()))})"
        for absent, installer in ((programs, "apt"), (modules, "pip"))
        if absent
    )


def _case(listed: _List, workload: WorkloadSpec, name: str, here: Path) -> WorkloadCase:
    settings = workload.inputs[name]
    where = f"{workload.app}/{name}"
    if unknown := set(workload.generate.values()) - set(GENERATORS):
        raise ValueError(f"{where}: no generator {min(unknown)!r}; use {', '.join(GENERATORS)}")
    paths = {"here": str(here), "python": sys.executable}
    plain = {**paths, **settings}
    quoted = {key: shlex.quote(value) for key, value in paths.items()} | settings

    def fill(text: str, values: Mapping[str, object] = plain) -> str:
        def value(match: re.Match[str]) -> str:
            if match[1] not in values:
                raise ValueError(f"{where} has no setting for {match[0]}")
            return str(values[match[1]])

        # `${name}` is left to the shell, and `{{name}}` gives `{name}`.
        filled = re.sub(r"(?<![${])\{([a-z_]+)\}", value, text)
        return re.sub(r"\{(\{[a-z_]+\})\}", r"\1", filled)

    command = shlex.split(fill(workload.command, quoted))
    if not command:
        raise ValueError(f"{where} has an empty command")
    env = listed.env | workload.env
    described = (
        *(workload.command, workload.generate, workload.files, workload.build),
        *(workload.stdin, workload.stdout, workload.by_rank, workload.mica_whole_run),
        *(env, settings),
    )
    return WorkloadCase(
        workload=workload,
        input=name,
        settings=settings,
        command=command,
        files={file: fill(text) for file, text in workload.files.items()},
        build=fill(workload.build, quoted),
        env={key: fill(text) for key, text in env.items()},
        tags={key: fill(text) for key, text in workload.tags.items()},
        runs=workload.runs or listed.runs,
        walltime_s=parse_duration(str(settings["walltime"])) if "walltime" in settings else None,
        mica_sample_s=parse_duration(str(settings.get("mica_sample", f"{SAMPLE_S}s"))),
        recipe=hashlib.sha256(msgspec.json.encode(described, order="sorted")).hexdigest()[:10],
    )
