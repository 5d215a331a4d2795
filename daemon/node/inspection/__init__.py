"""Looks at what a job runs, reads, writes and prints, with only its owner's rights."""
