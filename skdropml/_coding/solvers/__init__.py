"""One solver for each family of algorithms."""
