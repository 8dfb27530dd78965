"""Estimators and covariances, as sums over blocks of rows."""
