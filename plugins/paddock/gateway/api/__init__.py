"""The HTTP API: its routes, and how they read bodies and answer errors."""
