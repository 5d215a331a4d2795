import pytest

from lastlap.training.importing import read_samples


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Imports text or bytes as a file."""
    path = tmp_path_factory.mktemp("import") / "counts"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_samples(path, **options)

    return read
