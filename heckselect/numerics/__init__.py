"""Normal probabilities, quadrature and Newton's method, on plain arrays."""
