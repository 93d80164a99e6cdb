"""The array cache, library versions and the keyed random streams."""
