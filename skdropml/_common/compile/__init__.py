"""Compiling kernels with Numba. Every private name of Numba and llvmlite is used here only."""
