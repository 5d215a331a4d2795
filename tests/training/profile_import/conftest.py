import pytest

from lastlap.core.errors import FormatError
from lastlap.core.profile_files import read_profile, write_profile
from lastlap.training.profile_import import read_samples
from lastlap.training.summary import summarise


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Imports text or bytes as a file."""
    path = tmp_path_factory.mktemp("import") / "counts"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(path, **options)

    return read


@pytest.fixture(scope="session")
def import_and_show(read, tmp_path_factory):
    """Only the import may refuse a file. What it accepts must be saved, read and summarised."""
    folder = tmp_path_factory.mktemp("imported")

    def import_and_show(content, **options):
        try:
            samples = read(content, **options)
        except FormatError:
            return
        path = write_profile(samples.profile("solver"), folder)
        assert summarise(read_profile(path)).samples == len(samples.ends_s)
        path.unlink()

    return import_and_show
