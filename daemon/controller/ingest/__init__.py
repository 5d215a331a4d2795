"""Takes in the nodes' windows, and keeps each job's readings."""
