"""The hook: the only part with the scheduler's rights."""
