"""What the administrator's commands work out for themselves, apart from how they show it."""
