"""The spectrogram classifiers of the SupCon paper (arXiv:2601.01376)."""
