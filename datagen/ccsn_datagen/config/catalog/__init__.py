"""Declarations of waveform catalogues."""
