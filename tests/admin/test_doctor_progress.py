import subprocess
from pathlib import Path

from click.testing import CliRunner

from lastlap.admin.doctor import progress
from lastlap.cli.setup.init import init
from lastlap.core.config import load_config
from lastlap.core.config.node import NodeConfig


def test_init_turns_reading_on_and_says_so(tmp_path):
    result = CliRunner().invoke(init, [str(tmp_path), "--scheduler", "slurm"])
    assert "Nodes will read jobs' output" in result.output
    assert load_config(tmp_path / "lastlap.toml").node.reads_inputs


def test_doctor_names_what_an_older_configuration_could_turn_on():
    [check] = progress.checks(NodeConfig(progress=True))
    assert check.state == "ok"
    assert check.says.endswith("turn on node.progress_inputs")


def test_doctor_names_a_broken_reader(tmp_path):
    (tmp_path / "tide.toml").write_text("name = 3")
    config = NodeConfig(progress=True, progress_inputs=True, progress_readers=tmp_path)
    [check] = progress.checks(config)
    assert check.state == "fail"
    assert "tide.toml" in check.says


def test_the_task_prolog_keeps_an_owners_own_value():
    script = Path(__file__).parents[2] / "deploy/slurm/unbuffer.sh"
    printed = subprocess.check_output([script], env={"PYTHONUNBUFFERED": ""}, text=True)
    assert printed == "export GFORTRAN_UNBUFFERED_PRECONNECTED=y\n"
