"""Metrics, figures and a report, from score files and search directories.

Each layer imports only those after it: cli, report, figures, metrics, inputs, stats, formatting.
"""
