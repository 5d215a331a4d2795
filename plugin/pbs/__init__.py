"""PBS behind the scheduler interface, through its commands."""
