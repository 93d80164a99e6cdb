"""Estimators on plain arrays, each with an interval."""
