"""Counts a job's perf events."""
