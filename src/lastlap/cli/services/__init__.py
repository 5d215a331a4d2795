"""The commands that run the three services."""
