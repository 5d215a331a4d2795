"""Reads accounting logs: sacct's parsable output, PBS accounting, SWF and CSV."""
