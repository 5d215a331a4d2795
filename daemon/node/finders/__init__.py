"""Finds a scheduler's jobs on this node, trusting only what the scheduler itself has made."""
