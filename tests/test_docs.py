"""Keeps the documented commands, keys, links and versions true."""

import pkgutil
import re
import shlex
import tomllib
from operator import attrgetter
from pathlib import Path

import click
import pytest

from lastlap.cli import lastlap
from lastlap.cli.setup.manuals import contexts
from lastlap.core.config import CONFIG_VERSION, known_keys, load_config
from lastlap.core.config.hook import Rule
from lastlap.core.profile_files import PROFILE_VERSION
from lastlap.core.wire.codec import WIRE_VERSION
from lastlap.daemon.controller.store.database import DATABASE_VERSION
from lastlap.forecast.bundle import BUNDLE_FORMAT
from lastlap.plugin.hook import estimates_file
from tools import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
TABLES = {key.partition(".")[0] for key in known_keys() if "." in key}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(ROOT)))


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands_in(text):
    """The words after `lastlap` in shell blocks, indented blocks and inline code."""
    text = text.replace("\\\n", " ")
    prose = re.sub(r"^```.*?^```", "", text, flags=re.MULTILINE | re.DOTALL)
    lines = [line for block in blocks(text, "(?:sh|bash|console)") for line in block.splitlines()]
    lines += re.findall(r"^    (\S.*)", prose, re.MULTILINE) + re.findall(r"`([^`\n]+)`", prose)
    start = r"(?:^(?:\$ |sudo )?|bin/|[|&;] |-- )lastlap +"
    return [found for line in lines for found in re.findall(start + r"([^|;&>#]+)", line)]


def mistake(line):
    """The first command, option or choice in it that does not exist."""
    context, words = click.Context(lastlap), iter(shlex.split(line))
    for word in words:
        command = context.command
        if word == "--":
            break
        if word.startswith("-") and word != "-":
            name, _, value = word.partition("=")
            options = [p for p in command.get_params(context) if name in p.opts + p.secondary_opts]
            if not options:
                return word
            if not options[0].is_flag and isinstance(options[0].type, click.Choice):
                value = value or next(words, "")
                if value.islower() and value.rstrip("\\") not in options[0].type.choices:
                    return value
        elif isinstance(command, click.Group):
            if word.isupper():
                break
            if (child := command.get_command(context, word)) is None:
                return word
            context = click.Context(child, context)
    return None


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def loaded(folder, text):
    prefix = "" if re.search("^scheduler ", text, re.MULTILINE) else 'scheduler = "slurm"\n'
    (folder / "lastlap.toml").write_text(prefix + text)
    return load_config(folder / "lastlap.toml")


def test_the_check_of_links_can_fail():
    links = ("docs/install.md#keys", "docs/install.md#locks", "docs/instal.md")
    assert [leads_somewhere(PAGES[0], link) for link in links] == [True, False, False]


def test_the_check_of_commands_can_fail():
    text = "`lastlap job`\n```sh\nlastlap jobs --risk | lastlap jobs --sort size\n```\n"
    assert sorted(map(mistake, commands_in(text))) == ["--risk", "job", "size"]


@each_page
def test_every_command_on_a_page_exists(page):
    assert {line: word for line in commands_in(page.read_text()) if (word := mistake(line))} == {}


@each_page
def test_every_setting_on_a_page_exists(page, tmp_path):
    text = page.read_text()
    for block in blocks(text, "toml"):
        if tomllib.loads(block).keys() & TABLES:
            loaded(tmp_path, block)
    named = set(re.findall(rf"`((?:{'|'.join(TABLES)})\.[a-z_]+)[` ]", text))
    files = (".conf", ".secret", ".public", ".py", ".md", ".lock", ".mk")
    assert {name for name in named if not name.endswith(files)} <= known_keys().keys()


@each_page
def test_every_link_on_a_page_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_a_page_is_finished(page):
    assert re.findall(r"^[A-Z_]{4,}$|@[A-Z_0-9]+@", page.read_text(), re.MULTILINE) == []


def test_the_readme_repeats_figures_that_the_results_have():
    results = (ROOT / "docs/results.md").read_text()
    measured = re.findall(r"\| 0\.(\d\d)(?: \(\S+\))? (?=\| 0\.(\d\d))", results)
    repeated = re.findall(r"\| (\d+)% \| (\d+)% \|", PAGES[0].read_text())
    assert repeated and {(kept.zfill(2), waste.zfill(2)) for kept, waste in repeated} <= {*measured}


def test_every_module_that_the_guide_names_exists():
    named = re.findall(r"`((?:daemon|plugin|src|tests)/[\w./]+)`", PAGES[1].read_text())
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_every_make_target_on_a_page_exists():
    recipes = "".join(path.read_text() for path in (ROOT / "Makefile", *ROOT.glob("make/*.mk")))
    text = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(r"(?:^ *|`)make ([a-z][a-z0-9-]*)(?=`|$| +[A-Z#])", text, re.MULTILINE))
    assert named and named <= set(re.findall(r"^([\w-]+):", recipes, re.MULTILINE))


def test_the_generated_reference_is_current():
    stale = [page.name for page, text in reference.pages().items() if page.read_text() != text]
    assert stale == [], "run `make reference`"


def test_every_link_from_a_message_unit_or_sample_file_leads_somewhere():
    folders = ("src", "daemon", "plugin", "training", "deploy", "make", "benchmarks")
    links = {
        link
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and path.suffix not in (".pyc", ".gz")
        for link in re.findall(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    }
    assert "docs/install.md" in links
    assert [link for link in sorted(links) if not leads_somewhere(PAGES[0], link)] == []


def test_every_command_has_a_true_example():
    wrong = []
    for context in contexts(click.Context(lastlap, info_name="lastlap")):
        command = context.command
        text = f"{command.help}\n{command.epilog}".replace("\\\n", " ")
        examples = re.findall(r"^\s*(?:Examples?: )?lastlap ([^|>#\n]+)", text, re.MULTILINE)
        if any(map(mistake, examples)) or not (examples or isinstance(command, click.Group)):
            wrong.append(context.command_path)
    assert wrong == []


def test_the_reference_has_every_key_with_its_default(tmp_path):
    defaults, found = loaded(tmp_path, ""), {}
    for section in (ROOT / "docs/configuration.md").read_text().split("\n## "):
        table = re.match(r"`\[+(\w+)", section)
        for key, shown in re.findall(r"^\| `(\w+)` \| ([^|]+) \|", section, re.MULTILINE):
            found[f"{table[1]}.{key}" if table else key] = shown
    assert found.keys() == known_keys().keys()
    for key, shown in found.items():
        if key.startswith("rules."):
            default = getattr(Rule(), key.removeprefix("rules."))
            assert shown == {None: "none", (): "any", False: "`false`"}[default], key
        elif shown == "none":
            assert attrgetter(key)(defaults) is None, key
        elif key != "scheduler":
            assert loaded(tmp_path, f"{key} = {shown.strip('`')}") == defaults, key


def test_the_commented_configuration_has_every_key_with_its_default(tmp_path):
    text = (ROOT / "deploy/lastlap.toml").read_text()
    defaults = loaded(tmp_path, "")
    assert loaded(tmp_path, text) == defaults
    text = re.sub(r"^#(?=\S)", "", text, flags=re.MULTILINE)
    full, tables = loaded(tmp_path, text), tomllib.loads(text)
    tables["rules"] = tables["rules"][0]
    for key in known_keys():
        table, _, name = key.rpartition(".")
        assert name in (tables[table] if table else tables), key
        if table != "rules":
            assert attrgetter(key)(defaults) in (None, attrgetter(key)(full)), key


def test_the_formats_page_is_true(tmp_path, monkeypatch):
    text = (ROOT / "docs/formats.md").read_text()
    assert {name: int(n) for name, n in re.findall(r"^\| (\w+) \| (\d+) \|", text, re.M)} == {
        "configuration": CONFIG_VERSION,
        "database": DATABASE_VERSION,
        "profile": PROFILE_VERSION,
        "bundle": BUNDLE_FORMAT,
        "estimates": estimates_file.VERSION,
        "wire": WIRE_VERSION,
    }
    for name in re.findall(r"`(lastlap\.(?!db)[\w.]+)`", text):
        assert pkgutil.resolve_name(name)
    monkeypatch.chdir(tmp_path)
    exec(blocks(text, "python")[0], {})
