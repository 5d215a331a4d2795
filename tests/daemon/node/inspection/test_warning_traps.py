import pytest

from tests.daemon.node.jobs import python

HANDLER = "import signal; signal.signal(signal.{}, print); print(); input()"


@pytest.mark.parametrize(
    ("command", "traps"),
    [
        (["bash", "-c", "trap 'exit 0' USR1; echo; read _"], True),
        (["sh", "-c", "trap 'exit 0' TERM; echo; read _"], True),
        (["bash", "-c", "echo; read _"], False),
        (["bash", "-c", "trap : EXIT; echo; read _"], False),
        (python(HANDLER.format("SIGUSR2")), True),
        (python(HANDLER.format("SIGTERM")), False),
        (["perl", "-e", "$SIG{USR1} = sub {}; $| = 1; print qq(\\n); <STDIN>"], False),
    ],
)
def test_only_a_scripts_own_handler_shows_that_it_awaits_a_warning(
    processes, sense, command, traps
):
    job = processes.start(command)
    job.stdout.readline()
    sensor = sense(job.pid)
    sensor.now()
    assert sensor.findings.traps_warning == traps
