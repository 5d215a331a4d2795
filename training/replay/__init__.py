"""Replays an accounting log under EASY backfilling, with and without lastlap."""
