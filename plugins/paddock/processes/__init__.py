"""Child processes: those that outlive their starter, and those that must not."""
