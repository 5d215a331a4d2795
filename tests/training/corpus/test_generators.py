import pytest

from lastlap.core.errors import FormatError
from lastlap.training.corpus.generators import GENERATORS, generate


@pytest.fixture
def made(tmp_path):
    def made(name, **settings):
        generate(name, tmp_path / name, settings)
        return (tmp_path / name).read_bytes()

    return made


@pytest.mark.parametrize("name", GENERATORS)
def test_the_seed_decides_the_content(made, name):
    size = {"text": 0.01, "video": 2}.get(name, 30)
    first, again, other = (made(name, seed=seed, size=size) for seed in (1, 1, 2))
    assert first == again != other


def test_reads_come_from_the_genome_of_the_same_seed(made):
    genome = made("genome", seed=5).replace(b"\n", b"")
    reads = made("reads", seed=5, size=4, errors=0).split()[1::4]
    assert [read in genome for read in reads] == [True] * 4


@pytest.mark.parametrize(("loop_at", "visited"), [(0, 101), (0.5, 50)])
def test_a_chain_of_links_ends_unless_it_is_told_to_loop(made, loop_at, visited):
    links = dict(line.split(b",") for line in made("links", size=100, loop_at=loop_at).split())
    path = [b"0"]
    while path[-1] in links and len(path) < 500:
        path.append(links[path[-1]])
    assert (len(set(path)), len(path) == 500) == (visited, bool(loop_at))


def test_a_missing_setting_is_named(made):
    with pytest.raises(FormatError, match="size"):
        made("text", seed=1)
