"""A dataset as the estimators see it: the parameters' layout, and conditioned blocks of rows."""
