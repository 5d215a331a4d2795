"""The sources of evidence and their combination; inference only."""
