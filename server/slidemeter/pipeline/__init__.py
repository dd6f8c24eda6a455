"""Slide in, result out. Every interface enters here."""
