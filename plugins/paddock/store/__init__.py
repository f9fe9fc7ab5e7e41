"""Where artifacts are kept: a folder or S3."""
