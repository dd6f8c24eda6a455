"""The macrophage model."""
