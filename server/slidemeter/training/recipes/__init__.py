"""How each shipped model is trained, one module to a model."""
