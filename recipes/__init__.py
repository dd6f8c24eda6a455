"""How the shipped models are made. Run `python -m recipes`; docs/models.md has the method."""
