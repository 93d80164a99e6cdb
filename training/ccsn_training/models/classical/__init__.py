"""Statistics that need no training."""
