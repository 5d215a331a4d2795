"""The two long-running services that watch jobs: the node daemon and the controller."""
