"""The real daemon, controller and hook wired together on one machine."""
