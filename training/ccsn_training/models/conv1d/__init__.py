"""The 1-D convolutional networks of the CS-CAE paper (arXiv:2605.21310)."""
