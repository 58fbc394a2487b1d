"""The per-row solvers, compiled by Numba."""
