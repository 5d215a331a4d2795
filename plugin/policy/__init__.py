"""Pure functions from snapshots, forecasts and rules to decisions."""
