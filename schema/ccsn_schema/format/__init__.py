"""The definitions of the stored formats."""
