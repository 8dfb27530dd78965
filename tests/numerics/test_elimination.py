"""Sparse elimination, against dense linear algebra."""

import numpy as np
from scipy import sparse

from heckselect.numerics.elimination import inverse, null_directions, quadratic_forms, sandwich


def test_the_inverse_of_a_sparse_matrix():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 80, 900)
    design = np.hstack(
        (np.eye(80)[codes], np.eye(80)[codes] * rng.random((900, 1)), rng.random((900, 3)))
    )
    gram = design.T @ design
    lopsided = gram + np.triu(gram, 1) * 0.01
    for matrix in (gram, lopsided):
        found, expected = inverse(sparse.csr_array(matrix)), np.linalg.inv(matrix)
        assert found.left.shape[1] < 50
        np.testing.assert_allclose(found.toarray(), expected, atol=1e-9)
        filled = sandwich(found, sparse.csr_array(gram))
        np.testing.assert_allclose(filled.toarray(), expected @ gram @ expected.T, atol=1e-8)
        forms = quadratic_forms(sparse.csr_array(design), found)
        np.testing.assert_allclose(forms, np.vecdot(design @ expected, design), atol=1e-8)
    design[:, -1] = design[:, :80].sum(axis=1)
    (flat,) = null_directions(sparse.csr_array(design.T @ design), 1e-8).T
    assert np.abs(design @ flat).max() < 1e-9
