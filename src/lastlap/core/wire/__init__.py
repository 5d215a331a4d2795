"""The messages between node daemons, hook, CLI and controller."""
