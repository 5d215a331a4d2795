"""Telling owners about their jobs: finding notices, and delivering them."""
