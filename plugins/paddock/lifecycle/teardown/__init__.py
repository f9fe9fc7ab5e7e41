"""Give back what a submission holds."""
