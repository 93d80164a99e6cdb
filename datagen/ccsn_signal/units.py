"""The unit of single-precision strain."""

STRAIN_UNIT = 1e-22  # float32 waveforms are multiples of this, because squared strain underflows float32
