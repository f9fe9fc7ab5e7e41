"""Where a submitted model's files are: a Hub repo or a folder."""
