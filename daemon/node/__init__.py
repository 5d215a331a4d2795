"""The node daemon: finds jobs, counts, and publishes windows. It loads no ML library."""
