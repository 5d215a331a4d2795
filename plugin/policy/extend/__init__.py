"""Whether a job gets more time, and how much."""
