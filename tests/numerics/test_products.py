"""Products of long matrices, against NumPy's."""

import numpy as np
import pytest

from heckselect.numerics.products import scaled_cross, transform


@pytest.mark.parametrize("shape", [(3, 0), (5, 40), (13, 9000), (60, 700)])
@pytest.mark.parametrize("shift", [-9, 0, 9])
def test_products_of_long_matrices(shape, shift):
    rng = np.random.default_rng(5)
    a, b = rng.normal(size=(2, *shape))
    w, square = shift + rng.normal(size=shape[1]), np.tril(rng.normal(size=(shape[0], shape[0])))
    expected = np.vstack((a * w, b * w, w)) @ a.T
    np.testing.assert_allclose(scaled_cross([(a, w), (b, w)], [w], a), expected, atol=1e-8)
    expected = square @ a
    transform(square, a, out=a)
    np.testing.assert_allclose(a, expected, atol=1e-12)
