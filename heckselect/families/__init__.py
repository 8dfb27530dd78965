"""The kinds of outcome: each one's predictors, likelihood, predictions and draws."""
