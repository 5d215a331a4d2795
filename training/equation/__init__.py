"""Fits and scores the dwarf classifier and the runtime equations."""
