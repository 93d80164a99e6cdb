"""Reading, writing, verifying and converting datasets and score files."""
