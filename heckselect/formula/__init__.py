"""Text and a data frame in, a dataset out. The only user of patsy."""
