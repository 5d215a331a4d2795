"""The eight MICA metrics, from short bursts of instructions stepped in a throw-away copy."""

from lastlap.daemon.node.mica.bursts import Bursts

__all__ = ["Bursts"]
