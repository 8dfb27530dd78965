"""Assertions that several layers' tests share."""

import numpy as np


def assert_same_fit(actual, expected, tolerance=1e-8):
    """Equal estimates and covariances, in units of the standard errors, whatever the names."""
    errors = expected.bse.to_numpy()
    gaps = (actual.params.to_numpy() - expected.params.to_numpy()) / errors
    assert np.abs(gaps).max() < tolerance
    gaps = actual.cov_params().to_numpy() - expected.cov_params().to_numpy()
    assert np.abs(gaps / np.outer(errors, errors)).max() < tolerance
