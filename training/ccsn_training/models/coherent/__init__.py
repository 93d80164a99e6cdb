"""The coherent statistic with learned power templates."""
