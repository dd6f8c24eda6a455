"""Scores, as pure functions of stored objects, regions and settings."""
