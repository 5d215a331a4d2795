"""Trains and scores the last-phase classifiers."""
