"""The programs of the dwarf corpus; `workloads.toml` lists them with their sizes."""
