"""The commands that look at a running cluster, or decide by hand."""
