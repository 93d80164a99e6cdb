"""What is injected into the noise: phenomenological and numerical supernovae, and glitches."""
