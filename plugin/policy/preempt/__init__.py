"""Which running jobs make room for an urgent one."""
