"""Models that users define outside this package. See docs/own-model.md."""
