"""Sparse coding on a fixed dictionary."""
