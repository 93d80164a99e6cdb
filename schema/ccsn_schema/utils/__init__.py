"""Console output, files, errors and concurrency."""
