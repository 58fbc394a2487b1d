"""Plumbing shared by the coding and the metric halves of the package."""
