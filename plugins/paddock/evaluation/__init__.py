"""Sets, scorers, evaluations, the gate's test, and selection."""
