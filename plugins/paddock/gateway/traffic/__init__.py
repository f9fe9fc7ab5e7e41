"""What stands between a request and a model: routing, queues and meters."""
