"""Talk to an engine in its own protocol."""
