"""What follows from an estimate: tests, predictions, effects, diagnostics and their tables."""
