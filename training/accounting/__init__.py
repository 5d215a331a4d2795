"""Reads accounting logs: sacct's output, Slurm's jobcomp log, PBS accounting, SWF and CSV."""
