"""Services' replicas and health, and the reconciler that owns them."""
