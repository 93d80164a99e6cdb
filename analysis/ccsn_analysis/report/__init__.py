"""The output directory: the page, its tables and metrics.json."""
