"""What a developer submits: the request and its names."""
