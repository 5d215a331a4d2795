"""Which waiting jobs may start early, on their forecasts."""
