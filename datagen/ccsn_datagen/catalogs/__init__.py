"""Numerical-relativity waveform catalogues: from the files that groups publish to strain at 10 kpc."""
