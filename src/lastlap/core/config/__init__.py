"""Reads and checks `lastlap.toml`."""

import re
import tomllib
import zlib
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec import field

from lastlap.core.config.controller import ControllerConfig
from lastlap.core.config.hook import (
    BackfillConfig,
    BudgetsConfig,
    EndConfig,
    ExtendConfig,
    Feature,
    GpusConfig,
    HookConfig,
    Mode,
    PreemptConfig,
    Rule,
    SlurmConfig,
)
from lastlap.core.config.node import NodeConfig
from lastlap.core.config.notices import NoticesConfig
from lastlap.core.config.section import Section
from lastlap.core.durations import Cap, Duration, parse_duration
from lastlap.core.errors import FormatError, LastlapError
from lastlap.core.jobs import Job
from lastlap.core.schedulers import SchedulerName
from lastlap.core.text_files import read_text

CONFIG_VERSION = 1
MAX_CONFIG_BYTES = 1 << 20
_CONTACT = ("version", "scheduler", "keys", "controller.listen", "controller.address")
_FEATURES = get_args(Feature)
_PATTERNS = ("partition", "qos", "account", "user", "name", "app")


class Config(Section, frozen=True, kw_only=True):
    """The whole file. Relative paths in it start from the file's folder."""

    #: The version of the file's format.
    version: int = CONFIG_VERSION
    #: `"slurm"` or `"pbs"`.
    scheduler: SchedulerName
    #: The controller's folder, for its database and profiles. It must be on a local disk.
    state: Path
    #: The folder of keys.
    keys: Path
    controller: ControllerConfig = field(default_factory=ControllerConfig)
    node: NodeConfig = field(default_factory=NodeConfig)
    hook: HookConfig = field(default_factory=HookConfig)
    extend: ExtendConfig = field(default_factory=ExtendConfig)
    end: EndConfig = field(default_factory=EndConfig)
    preempt: PreemptConfig = field(default_factory=PreemptConfig)
    backfill: BackfillConfig = field(default_factory=BackfillConfig)
    budgets: BudgetsConfig = field(default_factory=BudgetsConfig)
    gpus: GpusConfig = field(default_factory=GpusConfig)
    notices: NoticesConfig = field(default_factory=NoticesConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    rules: tuple[Rule, ...] = ()

    @property
    def address(self) -> str:
        """Where clients find the controller."""
        return self.controller.address or self.controller.listen

    @property
    def modes(self) -> dict[str, Mode]:
        """By feature, before any rule."""
        return {feature: getattr(self, feature).mode for feature in _FEATURES}

    @property
    def acts(self) -> bool:
        """Whether any table or rule lets the hook change a job."""
        return any(map(self.acts_on, _FEATURES))

    def acts_on(self, feature: str) -> bool:
        return "act" in (self.modes[feature], *(getattr(rule, feature) for rule in self.rules))

    @property
    def takes_requests(self) -> bool:
        """Whether any owner may ask for time."""
        caps = (self.extend.max_request, *(rule.max_request for rule in self.rules))
        return any(cap and cap.of(1.0) for cap in caps)

    def has_share(self, payer: str) -> bool:
        """Whether any budget of this kind of payer is a share of its use."""
        by_rule = (getattr(rule, f"{payer}_budget", None) for rule in self.rules)
        return any(isinstance(each, str) for each in (getattr(self.budgets, payer), *by_rule))

    def rate(self, job: Job) -> int:
        """What the job costs the budgets of core-hours in each unit of time."""
        return job.rate(self.budgets.billing, self.gpus.counted)

    def gpu_rate(self, job: Job) -> int:
        """Likewise those of GPU-hours."""
        return job.gpus if self.gpus.counted else 0

    @property
    def gpu_weight(self) -> float:
        return self.gpus.weight if self.gpus.counted else 0.0

    @property
    def digest(self) -> str:
        """Differs between two files that would have the hook decide differently."""
        backfill = msgspec.structs.replace(self.backfill, estimates_file=None)
        policy = (
            self.extend,
            self.end,
            self.preempt,
            backfill,
            self.budgets,
            self.gpus,
            self.rules,
        )
        return f"{zlib.crc32(msgspec.json.encode(policy, enc_hook=str)):08x}"

    @property
    def hook_silent_s(self) -> float:
        """A hook that has not reported for this long has failed more than once."""
        return 4 * self.hook.cycle + 2 * self.hook.timeout


def load_config(path: Path) -> Config:
    """Reads the file, or raises one line that names the key at fault."""
    try:
        text = read_text(path, MAX_CONFIG_BYTES)
    except FormatError:
        raise
    except LastlapError as error:
        raise LastlapError(f"{error} (`lastlap init` writes one; --config names it)") from None
    return parse_config(text, path)


def load_contact(path: Path) -> tuple[Config, str]:
    """Enough to find the keys and the controller, and what is wrong with the rest of the file."""
    try:
        return load_config(path), ""
    except FormatError as error:
        # A misspelt key is named with the right one, and its default may be the wrong place.
        if any(f"'{name}'" in str(error) for name in _CONTACT):
            raise
        table, lines = "", []
        for line in read_text(path, MAX_CONFIG_BYTES).splitlines():
            if header := re.match(r"\s*\[+\s*([\w.]*)", line):
                table = f"{header[1]}."
            elif (key := re.match(r"""\s*["']?([\w.]+)""", line)) and table + key[1] in _CONTACT:
                lines.append(table + line.lstrip())
        try:
            return parse_config("\n".join(lines), path), str(error)
        except FormatError:
            raise error from None


def load_rules(path: Path) -> tuple[Rule, ...]:
    """Reads a file that holds only `[[rules]]`."""
    tables = _parse_toml(read_text(path, MAX_CONFIG_BYTES), path)
    if others := tables.keys() - {"rules"}:
        raise FormatError(f"{path} may hold only [[rules]] tables, but has {min(others)!r}")
    return _checked(tables | {"scheduler": "local"}, path).rules


def parse_config(text: str, path: Path) -> Config:
    """The text of the file at `path`."""
    return _checked(_parse_toml(text, path), path)


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid TOML: {error}{_toml_hint(text, error)}") from None


def _checked(tables: dict[str, Any], path: Path) -> Config:
    version = tables.get("version")
    if isinstance(version, int) and version != CONFIG_VERSION:
        raise FormatError(f"{path} has version {version}; this release reads {CONFIG_VERSION}")

    def convert(kind: type, value: Any) -> Any:
        if kind is not Path and type(value) is int and value == 0:
            value = "0"
        if not isinstance(value, str):
            example = "" if kind is Path else ', with a unit, like "90s"'
            raise TypeError(f"expected text in quotes{example}, got {value!r}")
        if kind is Path:
            if "\0" in value:
                raise ValueError("a path cannot hold a null character")
            return path.absolute().parent / value
        try:
            return Cap(value) if kind is Cap else Duration(parse_duration(value))
        except FormatError as error:
            raise ValueError(str(error)) from None

    try:
        config = msgspec.convert(
            {"state": "state", "keys": "keys"} | tables, Config, dec_hook=convert
        )
    except msgspec.ValidationError as error:
        raise FormatError(f"{path}: {_explained(str(error))}") from None
    for number, rule in enumerate(tables.get("rules", ()), 1):
        for key in _PATTERNS:
            if key in rule and (problem := _pattern_problem(key, rule[key])):
                raise FormatError(f"{path}: rule {number}: rules.{key}: {problem}")
    return config


def keeping(new: Config, old: Config, names: Iterable[str]) -> tuple[Config, list[str]]:
    """`new` with the named settings or tables as in `old`, and the names of those that differed."""
    changed = [name for name in names if attrgetter(name)(new) != attrgetter(name)(old)]
    for name in changed:
        table, _, key = name.partition(".")
        value = attrgetter(name)(old)
        if key:
            value = msgspec.structs.replace(getattr(new, table), **{key: value})
        new = msgspec.structs.replace(new, **{table: value})
    return new, changed


def known_keys(section: type[Section] = Config) -> dict[str, Any]:
    """Every setting's type by its dotted name."""
    keys: dict[str, Any] = {}
    for setting in msgspec.structs.fields(section):
        for kind in (setting.type, *get_args(setting.type)):
            if isinstance(kind, type) and issubclass(kind, Section):
                keys |= {f"{setting.name}.{k}": v for k, v in known_keys(kind).items()}
                break
        else:
            keys[setting.name] = setting.type
    return keys


def _toml_hint(text: str, error: Exception) -> str:
    """The usual slips are slurm.conf's bare values, and what a word processor puts in."""
    place = re.search(r"at line ([0-9]+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1].partition("#")[0]
    if odd := re.search("[\u2018\u2019\u201c\u201d\u00a0\u200b\ufeff]", line):
        return f"; retype the character U+{ord(odd[0]):04X} as a plain quote or space"
    if re.fullmatch(r"\s*[\w.]+\s*=\s*(True|False)\s*", line):
        return "; write true and false in lower case"
    bare = re.fullmatch(r"\s*[\w.]+\s*=([^\"'\[]*)", line)
    if bare and re.search("[A-Za-z%:]", bare[1]) and "overwrite" not in str(error):
        return "; text goes in quotes"
    return ""


def _pattern_problem(key: str, patterns: str | list[str]) -> str:
    """A rule that silently matches all jobs, or none, does the opposite of what was meant."""
    if patterns == []:
        return "the list is empty; leave the key out to match every job, or remove the rule"
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        several = "," in re.sub(r"\[.*?\]", "", pattern)
        if key not in ("name", "app") and (several or pattern != pattern.strip()):
            listed = ", ".join(f'"{each.strip()}"' for each in pattern.split(","))
            return f"{pattern!r} would match no job; write [{listed}]"
    return ""


def _explained(error: str) -> str:
    """Rewords msgspec's message around the key, suggesting the nearest for a misspelt one."""
    problem, _, place = error.partition(" - at `$.")
    place = place.rstrip("`")
    # People count their rules from 1, as the journal does.
    rule = re.match(r"rules\[([0-9]+)\]", place)
    where = f"rule {int(rule[1]) + 1}: " if rule else ""
    place = re.sub(r"\[[0-9]+\]", "", place)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        key = f"{place}.{unknown[1]}".lstrip(".")
        near = _nearest(key)
        return f"{where}unknown key {key!r}" + (f"; did you mean {near!r}?" if near else "")
    if problem.startswith("Invalid enum value"):
        kinds = get_args(known_keys().get(place))
        choices = ", ".join(c for k in kinds for c in get_args(k) or [k] if isinstance(c, str))
        problem = f"{problem.removeprefix('Invalid enum value ')} is not one of {choices}"
    if place == "rules" and not rule:
        problem = "write each rule under its own [[rules]], with double brackets"
    if re.fullmatch(r"Expected `(int|float|bool)( \| null)?`, got `str`", problem):
        problem += "; write it without quotes"
    problem = problem.replace("Object missing required field", "missing key")
    return where + (f"{place}: {problem}" if place else problem)


def _nearest(key: str) -> str | None:
    """A key that is spelt almost so; else one of that name in another table; else any near one."""
    from difflib import get_close_matches

    keys = known_keys()
    names = [*keys, *{name.partition(".")[0] for name in keys}]
    key = key.lower().replace("-", "_")
    moved = [name for name in keys if name.rpartition(".")[2] == key.rpartition(".")[2]]
    near = get_close_matches(key, names, 1, 0.85) or moved
    return next(iter(near or get_close_matches(key, names, 1)), None)
