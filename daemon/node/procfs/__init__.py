"""Follows a job's processes and their totals in /proc."""
