"""The three studies, and the estimators that they are made of."""
