"""The artefact model."""
