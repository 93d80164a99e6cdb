"""Recipes: parsing, merging and validation."""
