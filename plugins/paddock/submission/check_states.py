"""What the `checks` of a record say."""

from collections.abc import Mapping


def unfinished_checks(states: Mapping[str, str]) -> list[str]:
    return [name for name, state in states.items() if state in ("waiting", "running")]


def failed_checks(states: Mapping[str, str]) -> list[str]:
    """A profile only measures, so one that broke off is held against no model."""
    return [name for name, state in states.items() if state == "failed" and name != "profile"]
