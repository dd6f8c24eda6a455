"""Slide prediction: the probability of a label that a lab's own model has learnt from slides."""
