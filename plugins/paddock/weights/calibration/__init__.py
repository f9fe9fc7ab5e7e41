"""The conversations to which 4-bit weights are fitted."""
