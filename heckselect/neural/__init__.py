"""Selection models whose indices are networks. Only this package uses torch."""
