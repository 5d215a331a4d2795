import pytest

pytest.register_assert_rewrite("tests.plugin.contract")


@pytest.fixture
def stage(tmp_path):
    """Builds a hook over a scheduler in memory, which extends unless the text says otherwise."""
    from tests.plugin.stage import Stage

    return lambda text="", mode="act": Stage(tmp_path, f'extend.mode = "{mode}"\n{text}')
