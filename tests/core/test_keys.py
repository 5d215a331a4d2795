import subprocess
import sys

import pytest

from lastlap.core.errors import FormatError
from lastlap.core.keys import read_key

# It begins as a bzip2 file does, which a key may.
KEY = "BZh91AY&SY" + "a1.-:+=^!/" * 3


@pytest.mark.parametrize(
    "encoding", ["ascii", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_key_reads_however_an_editor_saved_it(tmp_path, encoding):
    (tmp_path / "key").write_bytes(f"{KEY}\r\n".encode(encoding))
    assert read_key(tmp_path / "key") == KEY.encode()


@pytest.mark.parametrize("content", [b"", KEY[1:].encode(), b"\xe9" * 40, bytes(range(256))])
def test_anything_else_is_not_a_key(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(FormatError, match="is not a key"):
        read_key(tmp_path / "key")


def test_a_plain_key_and_configuration_are_read_without_loading_the_decoder(tmp_path):
    (tmp_path / "key").write_text(KEY)
    (tmp_path / "lastlap.toml").write_text('scheduler = "slurm"\n')
    code = (
        "import sys; from pathlib import Path; import lastlap.cli.services.node\n"
        "from lastlap.core import config, keys\n"
        "config.load_config(Path('lastlap.toml')); keys.read_key(Path('key'))\n"
        "assert 'bs4' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
