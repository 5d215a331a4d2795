"""The commands that run jobs on one machine, with no cluster."""
