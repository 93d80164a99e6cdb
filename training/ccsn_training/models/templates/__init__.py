"""A classifier of the supernova mechanism, from learned power templates."""
