"""Answers administrators' commands."""
