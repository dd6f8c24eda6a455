"""Slide in, result out. `scorer.Scorer` reads from top to bottom as the stages of that way."""
