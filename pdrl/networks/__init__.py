"""Function classes."""
