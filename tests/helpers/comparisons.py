"""Assertions that several layers' tests share."""

import numpy as np


def assert_same_fit(actual, expected, tolerance=1e-8):
    """Equal estimates and covariances, in units of the standard errors, whatever the names."""
    errors = expected.bse.to_numpy()
    gaps = (actual.params.to_numpy() - expected.params.to_numpy()) / errors
    assert np.abs(gaps).max() < tolerance
    gaps = actual.cov_params().to_numpy() - expected.cov_params().to_numpy()
    assert np.abs(gaps / np.outer(errors, errors)).max() < tolerance


def assert_derivatives(objective, theta):
    """The score and Hessian agree with central differences. Returns them, with the value."""
    point, step = objective(theta), 1e-5
    np.testing.assert_allclose(point.value, objective.value(theta), rtol=1e-13)
    moves = [(theta - move, theta + move) for move in step * np.eye(len(theta))]
    rises = [objective.value(high) - objective.value(low) for low, high in moves]
    np.testing.assert_allclose(point.gradient, np.divide(rises, 2 * step), rtol=1e-6, atol=1e-4)
    rises = [objective(high).gradient - objective(low).gradient for low, high in moves]
    np.testing.assert_allclose(point.hessian, np.divide(rises, 2 * step), rtol=1e-6, atol=1e-4)
    return point
