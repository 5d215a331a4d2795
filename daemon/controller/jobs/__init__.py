"""The table of attempts, kept in step with the scheduler's queue."""
