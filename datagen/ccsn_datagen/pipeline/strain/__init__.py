"""Continuous, unwhitened mock strain. See docs/mock-strain.md."""
