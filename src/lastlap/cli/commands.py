"""The subcommands by task, as `--help` lists them: where each is defined, and what it is for."""

TASKS: dict[str, dict[str, tuple[str, str]]] = {
    "Your own jobs": {
        "status": ("owner.status:status", "Show your jobs, and whether they will finish in time."),
        "ask": ("owner.ask:ask", "Ask for more time for a running job."),
        "advise": ("owner.advise:advise", "Suggest time limits, from your past jobs."),
        "notices": ("owner.notices:notices", "Turn the notices about your jobs on or off."),
        "epilog": ("owner.notices:epilog", "Print two lines on how a job used its time."),
    },
    "Looking": {
        "jobs": ("operate.jobs:jobs", "List jobs with their forecasts."),
        "explain": ("owner.explain:explain", "Show the evidence and the decisions for one job."),
        "decisions": ("operate.decisions:decisions", "List what was decided, and why."),
        "nodes": ("operate.nodes:nodes", "List the node daemons."),
        "models": ("operate.models:models", "Show the models in use, and how they have done."),
        "budgets": ("operate.budgets:budgets", "List what has been drawn from the budgets."),
        "report": ("operate.report:report", "Write an HTML report on a period, a job or a replay."),
    },
    "Deciding by hand": {
        "pause": ("operate.orders:pause", "Change no job until `resume`."),
        "resume": ("operate.orders:resume", "End a pause."),
        "extend": ("operate.orders:extend", "Give one job more time, by hand."),
        "exempt": ("operate.orders:exempt", "Leave one job alone."),
        "reset-trust": ("operate.orders:reset_trust", "Use ignored sources for a user again."),
    },
    "Inside a job": {
        "progress": ("local.progress:progress", "Report how much of the job's work is done."),
        "checkpoint": ("local.checkpoint:checkpoint", "Report that a checkpoint is complete."),
    },
    "Checking and undoing": {
        "doctor": ("setup.doctor:doctor", "Check the installation, and say how to mend it."),
        "queue": ("operate.queue:queue", "Show the scheduler's queue as the hook sees it."),
        "read-log": ("setup.read_log:read_log", "Show what progress is read from a job's logs."),
        "release": ("operate.release:release", "Undo every shield, lift and estimate of ours."),
    },
    "Setting up": {
        "init": ("setup.init:init", "Write a configuration and keys for a cluster."),
        "keys": ("setup.keys:keys", "Add, rotate and revoke keys."),
        "backup": ("setup.backup:backup", "Copy the database."),
        "manuals": ("setup.manuals:manuals", "Write the man pages and shell completion."),
    },
    "The services": {
        "controller": ("services.controller:controller", "Run the controller."),
        "hook": ("services.hook:hook", "Run the hook beside the scheduler."),
        "node": ("services.node:node", "Run the node daemon."),
    },
    "One machine": {
        "demo": ("local.demo:demo", "Watch real jobs be extended and refused on this machine."),
        "run": (
            "local.run:run",
            "Run a command under a walltime that yields if it is nearly done.",
        ),
    },
    "Past jobs": {
        "history": ("offline.history:history", "Read and import accounting logs."),
        "replay": ("offline.replay:replay", "Replay an accounting log with and without lastlap."),
    },
    "Training": {
        "record": ("offline.record:record", "Run a command and save its profile."),
        "corpus": ("offline.corpus:corpus", "Record the training corpus on this hardware."),
        "profile": ("offline.profile:profile", "Import and inspect profiles."),
        "train": ("offline.train:train", "Train a model bundle from profiles."),
        "evaluate": ("offline.evaluate:evaluate", "Score the forecasts on held-out profiles."),
    },
}
COMMANDS = {name: command for task in TASKS.values() for name, command in task.items()}
