"""The breast tissue model."""
