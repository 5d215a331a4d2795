"""Slurm behind the scheduler interface."""
