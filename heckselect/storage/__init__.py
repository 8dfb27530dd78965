"""Results in files: a versioned format that holds no training rows and runs no code."""
