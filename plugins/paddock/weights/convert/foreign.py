"""The name under which tests/faults/world.py loads `engine_format` ahead of time."""

from paddock.weights.convert import engine_format

__all__ = ["engine_format"]
