import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastlap.core import text_files
from lastlap.core.text_files import read_text, split_lines


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file"


@given(
    lines=st.lists(st.text("ab|é模\U0001f600", max_size=3).map("id={}".format), max_size=40),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
def test_where_a_piece_ends_changes_nothing(path, lines, encoding, ending, pack):
    path.write_bytes(pack((ending.join(["first", *lines]) + ending).encode(encoding)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_files, "_PIECE_BYTES", 32)
        assert read_text(path, 1 << 20) == "\n".join(["first", *lines]) + "\n"


def test_a_windows_letter_is_read_however_late_it_comes(path):
    text = "plain\n" * 100_000 + "café €5\n"
    path.write_bytes(text.encode("cp1252"))
    assert read_text(path, 1 << 20) == text


def test_neighbouring_lines_may_differ_in_encoding(path):
    path.write_bytes("josé 模\n".encode() + "café €5\n".encode("cp1252") + "ü\n".encode())
    assert read_text(path, 1 << 20) == "josé 模\ncafé €5\nü\n"


def test_a_line_over_the_limit_is_not_held_whole():
    lines = list(split_lines(["a\nb", *["x" * 10] * 1000, "\nc"], 15))
    assert lines == ["a", "b" + "x" * 20, "c"]
