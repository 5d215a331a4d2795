"""Fits the combiner, which corrects how far each source is believed."""
