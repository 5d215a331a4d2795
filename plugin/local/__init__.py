"""Commands on this machine behind the scheduler interface."""
