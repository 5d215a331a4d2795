"""The sources of evidence. Each is one module or folder here, and one row in `table.py`."""
