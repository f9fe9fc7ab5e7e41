"""The stages of a submission, from its request to a deployed model."""
