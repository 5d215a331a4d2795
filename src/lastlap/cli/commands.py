"""The subcommands, in the order of `--help`: where each is defined, and what it is for."""

COMMANDS: dict[str, tuple[str, str]] = {
    "demo": ("demo:demo", "Watch real jobs be extended and refused on this machine."),
    "run": ("run:run", "Run a command under a walltime that yields if it is nearly done."),
    "init": ("init:init", "Write a configuration and keys for a cluster."),
    "node": ("node:node", "Run the node daemon."),
    "controller": ("controller:controller", "Run the controller."),
    "hook": ("hook:hook", "Run the hook beside the scheduler."),
    "jobs": ("jobs:jobs", "List jobs with their forecasts."),
    "explain": ("explain:explain", "Show the evidence and the decisions for one job."),
    "decisions": ("decisions:decisions", "List what was decided, and why."),
    "queue": ("queue:queue", "Show the scheduler's queue as the hook sees it."),
    "release": ("release:release", "Undo every shield, lift and estimate of ours."),
    "record": ("record:record", "Run a command and save its profile."),
    "corpus": ("corpus:corpus", "Record the training corpus on this hardware."),
    "profile": ("profile:profile", "Import and inspect profiles."),
    "train": ("train:train", "Train a model bundle from profiles."),
    "evaluate": ("evaluate:evaluate", "Score the forecasts on held-out profiles."),
    "history": ("history:history", "Read and import accounting logs."),
    "replay": ("replay:replay", "Replay an accounting log with and without lastlap."),
}
