"""Dask data frames. Only summaries of the partitions reach the client."""
