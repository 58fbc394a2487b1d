"""The two ways to take a step: on the factor L or a network, and on the matrix M."""
