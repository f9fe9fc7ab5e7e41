"""Make weights in an engine's own format, with another program."""
