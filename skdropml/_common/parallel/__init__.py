"""Threads, and the limit on BLAS while they run."""
