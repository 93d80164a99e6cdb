"""Detector noise curves."""
