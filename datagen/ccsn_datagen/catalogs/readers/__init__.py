"""Readers of text and HDF5 tables."""
