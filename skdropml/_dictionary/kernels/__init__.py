"""The loops of dictionary learning, compiled by Numba."""
