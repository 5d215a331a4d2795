"""Makes, keeps and scores the forecasts of running jobs."""
