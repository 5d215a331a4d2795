"""Reads the GPUs of this node, and tells each job's use of them."""
