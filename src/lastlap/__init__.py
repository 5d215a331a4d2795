"""Forecasts how long cluster jobs still need, and lets the scheduler act on it."""

__version__ = "0.1.0"
