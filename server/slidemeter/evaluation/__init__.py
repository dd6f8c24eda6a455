"""Comparison of the pipeline with labelled images."""
