"""Adapters that give every kind of model the interface that the scan uses."""
