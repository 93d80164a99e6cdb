"""Score files and search directories, read, validated and pooled."""
