"""Tissue regions: the area and extent of each class that a tissue model maps."""
