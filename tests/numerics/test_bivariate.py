"""log Φ₂ against mpmath, and its behaviour far beyond the range that mpmath checks."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy.special import log_ndtr

from heckselect.families.ordered import Ordered
from heckselect.numerics.bivariate import log_bivariate_cdf
from heckselect.numerics.normal import NUMPY


def exact_log_strip(lower, upper, k, a):
    """log P(lower < X < upper, Y < k), as ∫ φ(x) Φ(k cosh a − x sinh a) dx.

    The package integrates over the correlation instead, so the two share nothing.
    """
    grid = np.linspace(max(lower, min(upper, 0) - 60), min(upper, max(lower, 0) + 60), 2001)
    for _ in range(3):  # close in on where the mass is
        height = log_ndtr(k * np.cosh(a) - grid * np.sinh(a)) - grid**2 / 2
        inside = np.flatnonzero(height > height.max() - 36)
        grid = np.linspace(grid[max(inside[0] - 1, 0)], grid[min(inside[-1] + 1, 2000)], 2001)
    cliff = (k * np.cosh(a) + np.array([-7, 0, 7])) / np.sinh(a)
    points = sorted({*grid[::1000], *cliff[(cliff > grid[0]) & (cliff < grid[-1])]})
    with mp.workdps(20):
        cosh, sinh, scale = mp.cosh(a), mp.sinh(a), mp.exp(-height.max()) / (grid[-1] - grid[0])
        total = mp.quad(
            lambda x: mp.npdf(x) * mp.ncdf(k * cosh - x * sinh) * scale,
            points,
            method="gauss-legendre",
            maxdegree=4,
        )
        return float(mp.log(total / scale))


def sample_points(count, seed):
    """Arguments in ±12 and |ρ| ≤ 0.999, with many near the centre and near h = ±k."""
    rng = np.random.default_rng(seed)
    h, k = rng.uniform(-12, 12, (2, count)) * rng.choice([1, 0.25], count)
    near = rng.choice([-1, 1], count) * h + rng.normal(size=count) * 10 ** rng.uniform(-4, 0, count)
    k = np.where(rng.random(count) < 0.4, np.clip(near, -12, 12), k)
    return h, k, np.arctanh(0.999) * np.clip(rng.uniform(-1.2, 1.2, count), -1, 1)


def log_cdf(h, k, a, order=0, xp=NUMPY):
    return log_bivariate_cdf(h, k, a, xp.ones_like(h), order, xp)


def error(found, exact):
    return np.max(np.abs(np.asarray(found) - exact) / np.maximum(1, np.abs(exact)))


@pytest.fixture(scope="module")
def reference():
    corners = list(itertools.product([-12, 0, 12], [-12, 12], np.arctanh([-0.999, 0.999])))
    h, k, a = np.hstack([sample_points(100, seed=0), np.transpose(corners)])
    return h, k, a, np.array([exact_log_strip(-np.inf, *row) for row in zip(h, k, a, strict=True)])


def test_matches_mpmath(reference):
    h, k, a, exact = reference
    assert error(log_cdf(h, k, a)[0], exact) < 1e-12
    one_by_one = [log_cdf(h[[i]], k[[i]], a[i])[0][0] for i in range(len(h))]
    assert error(one_by_one, exact) < 1e-12


def test_careful_rule_alone_matches_mpmath(reference):
    *arguments, exact = reference
    other_library = type(NUMPY)(**vars(NUMPY))
    assert error(log_cdf(*arguments, xp=other_library)[0], exact) < 1e-12


def test_origin_has_its_closed_form():
    a = np.linspace(-7.25, 7.25, 59)
    exact = np.log(np.arctan(np.exp(a)) / np.pi)
    assert error(log_cdf(0 * a, 0 * a, a)[0], exact) < 1e-10


def test_the_two_sides_add_up_to_the_margin():
    h, k, a = sample_points(20_000, seed=1)
    sides = [log_bivariate_cdf(h, k, a, np.full_like(h, q), 0)[0] for q in (1, -1)]
    assert error(np.logaddexp(*sides), log_ndtr(k)) < 1e-10


@pytest.mark.parametrize("limit", [3, 40, 1000])
def test_finite_and_monotone_far_out(limit):
    line = np.linspace(-limit, limit, 41)
    h, k, a = np.meshgrid(line, line, np.linspace(-1, 1, 21) * np.arctanh(1 - 1e-6))
    value, first, second = log_cdf(h.ravel(), k.ravel(), a.ravel(), order=2)
    assert np.isfinite(value).all() and np.isfinite(second).all()
    assert (first >= 0).all()
    value = value.reshape(h.shape)
    for axis in range(3):
        rounding = 1e-12 * np.maximum(1, -np.delete(value, 0, axis))
        assert (np.diff(value, axis=axis) >= -rounding).all()


@pytest.mark.parametrize("width", [1e-10, 1e-5, 0.02, 1.0])
def test_ordered_intervals_do_not_cancel(width):
    outcome = Ordered((0, 1, 2))
    for f, g, a in zip(*sample_points(12, seed=2), strict=True):
        cuts = np.array([0, (width - f) + f])  # a width that both ends can hold exactly
        found = outcome.rows(np.ones(1), np.array([[f]]), np.array([g]), cuts, np.array([a]), 0)
        assert error(found.value, exact_log_strip(-f, width - f, g, -a)) < 1e-11
