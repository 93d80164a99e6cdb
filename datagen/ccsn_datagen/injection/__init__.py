"""Projecting sources onto detectors."""
