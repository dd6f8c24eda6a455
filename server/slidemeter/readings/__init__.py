"""Blinded reader studies: their design, their answers, and what is exported of them."""
