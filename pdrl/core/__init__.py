"""Stateless maths, and the conventions that every other part follows."""
