"""A stored formula is compiled into calls of a fixed table of functions, on plain values only."""
