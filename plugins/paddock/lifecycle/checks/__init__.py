"""The checks that measure a model once it is deployed."""
