"""What a model's files say about it, and whether they are sound."""
