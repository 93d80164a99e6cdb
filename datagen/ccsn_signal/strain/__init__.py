"""Recorded strain: reading, segment lists, PSD estimation and whitening."""
