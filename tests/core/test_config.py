from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core.config import keeping, known_keys, load_config, load_contact
from lastlap.core.errors import FormatError
from tests.damage import damaged

EVERY_KEY = b"\n".join(
    line.removeprefix(b"#")
    for line in (Path(__file__).parents[2] / "deploy/lastlap.toml").read_bytes().splitlines()
    if not line.startswith(b"# ")
)


def loaded(folder, text, encoding="utf-8"):
    (folder / "lastlap.toml").write_text(f'scheduler = "slurm"\n{text}', encoding)
    return load_config(folder / "lastlap.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[extend]\nmax_extention = '1h'", "did you mean 'extend.max_extension'"),
        ("[extend]\nMax-Extension = '1h'", "did you mean 'extend.max_extension'"),
        ("[hook]\nretention = '9d'", "did you mean 'controller.retention'"),
        ("mode = 'act'", "did you mean 'extend.mode'"),
        ("[extnd]", "did you mean 'extend'"),
        (
            "[[rules]]\n[[rules]]\nusr = 'a'",
            "rule 2: unknown key 'rules.usr'; did you mean 'rules.user'",
        ),
        ("[[rules]]\nextend = 'on'", "rule 1: rules.extend: 'on' is not one of off, observe, act"),
        ("[rules]\nuser = 'a'", "double brackets"),
        ("[hook]\ncycle = 15", 'hook.cycle: expected text in quotes, with a unit, like "90s"'),
        ("[controller]\nlisten = ''", "is not HOST:PORT"),
        ("[controller]\nmetrics = '9811'", "is not HOST:PORT"),
        ("hook.timeout = '30d'", "timeout must be at most 24d"),
        ("node.scan = '30d'", "between 10ms and 24d"),
        ("hook.stale = '999999999999ms'", "at most ten years"),
        ("hook.stale = '0.00000000000000000001s'", "at least a microsecond"),
        ("node.progress_patterns = ['(?P<percent>1{99999999999})']", "number is too large"),
        pytest.param(f"node.progress_patterns = ['{'(' * 5000}']", "progress pattern", id="deep"),
        ("controller.listen = 'head..example:7811'", "is not HOST:PORT"),
        (f"controller.metrics = '{'a' * 64}:7812'", "is not HOST:PORT"),
        ('controller.on_decision = ["\\u0000"]', "null character"),
        ("version = 2", "this release reads 1"),
        ("version = '1'", "without quotes"),
        ("[extend\n", "line 2"),
        ("[extend]\nmode = act", "text goes in quotes"),
        ("[extend]\nmax_extension = 25%  # of 'it'", "text goes in quotes"),
        ("[extend]\ntrial = True", "in lower case"),
        ("[extend]\nmode = \u201cact\u201d", "U+201C"),
        ("[[rules]]\nuser = []\nextend = 'act'", "rule 1: rules.user: the list is empty"),
        ("[[rules]]\npartition = 'debug, gpu'\nnever = true", 'write ["debug", "gpu"]'),
        pytest.param("[hook]\nmax_writes = " + "9" * 5000, "not valid TOML", id="digits"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, message):
    with pytest.raises(FormatError) as error:
        loaded(tmp_path, text)
    assert message in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_reads_like_a_clean_one(tmp_path, encoding):
    text = "[extend]\r\nmax_delay = 0\r\n[[rules]]\r\nname = 'café'\r\n"
    assert loaded(tmp_path, text, encoding) == loaded(tmp_path, "[[rules]]\nname = 'café'")


def test_the_digest_follows_the_policy_and_not_the_host(tmp_path):
    def digest(text):
        return loaded(tmp_path, text).digest

    assert digest("") == digest("state = '/x'\n[node]\nscan = '9s'\n[extend]\nlead = '900s'")
    changes = ("", "extend.mode = 'act'", "extend.step = '6%'", "[[rules]]\nnever = true")
    assert len(set(map(digest, changes))) == len(changes)


@pytest.mark.fuzz
@given(damaged(EVERY_KEY))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "damaged.toml"
    path.write_bytes(content)
    with suppress(FormatError):
        assert load_config(path).digest
    with suppress(FormatError):
        assert load_contact(path)[0].address


def test_a_rule_alone_can_make_a_site_act(tmp_path):
    assert not loaded(tmp_path, "").acts
    assert loaded(tmp_path, "[[rules]]\nuser = 'a'\npreempt = 'act'").acts


def test_a_reload_keeps_what_only_a_restart_can_change(tmp_path):
    old, new = loaded(tmp_path, ""), loaded(tmp_path, "state='b'\n[hook]\ntimeout='1s'\ncycle='2s'")
    kept, held = keeping(new, old, ("state", "keys", "hook.timeout"))
    assert held == ["state", "hook.timeout"]
    assert (kept.state, kept.hook.timeout, kept.hook.cycle) == (old.state, old.hook.timeout, 2)


@pytest.mark.fuzz
@given(
    key=st.sampled_from(sorted(known_keys())),
    value=st.sampled_from(
        [
            "-1",
            "nan",
            "inf",
            "1e99",
            "true",
            "''",
            "'9x'",
            "[1]",
            "['(']",
            "{}",
            "1979-05-27",
            '"\\u0000"',
        ]
    ),
)
def test_any_value_is_taken_or_refused_in_one_line(tmp_path_factory, key, value):
    try:
        loaded(tmp_path_factory.getbasetemp(), f"{key} = {value}")
    except FormatError as error:
        assert "\n" not in str(error)
