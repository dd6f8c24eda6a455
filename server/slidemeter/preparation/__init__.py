"""What is decided once for a whole slide, before any network runs."""
