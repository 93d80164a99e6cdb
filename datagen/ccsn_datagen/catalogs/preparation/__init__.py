"""Conversion of a table to an evenly sampled, tapered waveform."""
