"""The controller: joins windows to jobs, forecasts, and keeps the database."""
