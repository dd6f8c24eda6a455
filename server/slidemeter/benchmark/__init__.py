"""Slides and timings for sizing a machine."""
