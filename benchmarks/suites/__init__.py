"""The suites that the runner offers."""
