"""The commands that work on files: profiles, models and accounting logs."""
