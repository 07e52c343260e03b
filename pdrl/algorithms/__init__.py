"""Learners joined to experience, and their presets."""
