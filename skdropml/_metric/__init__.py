"""Metric learning with dropout."""
