"""Learning a label of whole slides from their tiles' features."""
