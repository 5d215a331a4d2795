"""The subcommands by task, as `--help` lists them: where each is defined, and what it is for."""

TASKS: dict[str, dict[str, tuple[str, str]]] = {
    "Looking": {
        "jobs": ("jobs:jobs", "List jobs with their forecasts."),
        "explain": ("explain:explain", "Show the evidence and the decisions for one job."),
        "decisions": ("decisions:decisions", "List what was decided, and why."),
        "nodes": ("nodes:nodes", "List the node daemons."),
        "models": ("models:models", "Show the models in use, and how they have done."),
        "budgets": ("budgets:budgets", "List what has been drawn from the budgets."),
        "report": ("report:report", "Write an HTML report on a period, a job or a replay."),
    },
    "Deciding by hand": {
        "pause": ("orders:pause", "Change no job until `resume`."),
        "resume": ("orders:resume", "End a pause."),
        "extend": ("orders:extend", "Give one job more time, by hand."),
        "exempt": ("orders:exempt", "Leave one job alone."),
    },
    "Checking and undoing": {
        "doctor": ("doctor:doctor", "Check the installation, and say how to mend it."),
        "queue": ("queue:queue", "Show the scheduler's queue as the hook sees it."),
        "release": ("release:release", "Undo every shield, lift and estimate of ours."),
    },
    "Setting up": {
        "init": ("init:init", "Write a configuration and keys for a cluster."),
        "keys": ("keys:keys", "Add, rotate and revoke keys."),
        "backup": ("backup:backup", "Copy the database."),
        "manuals": ("manuals:manuals", "Write the man pages and shell completion."),
    },
    "The services": {
        "controller": ("controller:controller", "Run the controller."),
        "hook": ("hook:hook", "Run the hook beside the scheduler."),
        "node": ("node:node", "Run the node daemon."),
    },
    "One machine": {
        "demo": ("demo:demo", "Watch real jobs be extended and refused on this machine."),
        "run": ("run:run", "Run a command under a walltime that yields if it is nearly done."),
    },
    "Past jobs": {
        "history": ("history:history", "Read and import accounting logs."),
        "replay": ("replay:replay", "Replay an accounting log with and without lastlap."),
    },
    "Training": {
        "record": ("record:record", "Run a command and save its profile."),
        "corpus": ("corpus:corpus", "Record the training corpus on this hardware."),
        "profile": ("profile:profile", "Import and inspect profiles."),
        "train": ("train:train", "Train a model bundle from profiles."),
        "evaluate": ("evaluate:evaluate", "Score the forecasts on held-out profiles."),
    },
}
COMMANDS = {name: command for task in TASKS.values() for name, command in task.items()}
