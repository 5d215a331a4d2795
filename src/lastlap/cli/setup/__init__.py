"""The commands that set up and check an installation."""
