"""The one-domain likelihoods written plainly with SciPy, to check fits independently.

θ holds β and γ for orthonormalised designs, then log σ or the thresholds, then correlations on
an unbounded scale. All derivatives are numerical.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtr, owens_t

# Strong correlations make the integrand steep: 24 nodes misplace a flat maximum.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(48)


def bivariate_cdf(h, k, rho):
    """Owen's (1956) formula. Its error is absolute, about 1e-16."""
    h, k, root = np.where(h == 0, 1e-12, h), np.where(k == 0, 1e-12, k), np.sqrt(1 - rho**2)
    owen = owens_t(h, (k / h - rho) / root) + owens_t(k, (h / k - rho) / root)
    return (ndtr(h) + ndtr(k)) / 2 - owen - (h * k < 0) / 2


def continuous(y, f, g, log_sigma, a):
    u, rho = (y - f) * np.exp(-log_sigma), np.tanh(a)
    return log_ndtr((g + rho * u) / np.sqrt(1 - rho**2)) - u**2 / 2 - log_sigma


def binary(y, f, g, a):
    return np.log(bivariate_cdf(g, (2 * y - 1) * f, (2 * y - 1) * np.tanh(a)))


def ordered(y, f, g, cut1, cut2, a):
    """Three levels. The top one is an upper tail, so that it does not cancel."""
    side = np.where(y == 2, -1, 1)
    near = bivariate_cdf(g, side * (np.where(y == 0, cut1, cut2) - f), -side * np.tanh(a))
    return np.log(near - (y == 1) * bivariate_cdf(g, cut1 - f, -np.tanh(a)))


def multinomial(y, f1, f2, g, v1, v2):
    """Three classes: given the selection error η, the two utility gaps are bivariate normal."""
    rho = class_correlations(np.array([v1, v2])) * np.ones_like(y)
    f, rows, y = np.array([0 * f1, f1, f2]), np.arange(len(y)), y.astype(int)
    gaps = [f[y, rows] - f[(y + j) % 3, rows] for j in (1, 2)]
    slopes = [rho[y, rows] - rho[(y + j) % 3, rows] for j in (1, 2)]
    scales = [np.sqrt(2 - slope**2) for slope in slopes]
    low = np.maximum(-g, -6.5)
    half = (np.maximum(low, 0) + 6.5 - low) / 2
    eta = low + half * (1 + NODES[:, None])
    h, k = ((d + r * eta) / s for d, r, s in zip(gaps, slopes, scales, strict=True))
    inside = bivariate_cdf(h, k, (1 - slopes[0] * slopes[1]) / (scales[0] * scales[1]))
    return np.log(half * (WEIGHTS @ (np.exp(-(eta**2) / 2) * inside)))


def class_correlations(v):
    rho = np.array([-v[0] - v[1], v[0], v[1]]).reshape(3, -1)
    return rho / np.sqrt(1 + (rho**2).sum(axis=0))


class PlainLikelihood:
    def __init__(self, outcome, y, x, selected, z):
        self.outcome, self.rows, self.selected = outcome, globals()[outcome], selected
        x, self.n_indices = x[selected], 2 if outcome == "multinomial" else 1
        self.unit = y[selected].std() if outcome == "continuous" else 1
        self.y, self.centre = y[selected] / self.unit, x.mean(axis=0) * (outcome == "ordered")
        (self.x, self.x_map), (self.z, self.z_map) = map(orthonormal, (x - self.centre, z))

    def theta(self, params):
        sizes = np.cumsum([self.n_indices * self.x.shape[1], self.z.shape[1]])
        beta, gamma, rest = np.split(np.asarray(params), sizes)
        beta, shared, rho = beta.reshape(self.n_indices, -1), *np.split(rest, [-self.n_indices])
        shared = np.log(shared / self.unit) if self.outcome == "continuous" else shared
        shared = shared - self.centre @ beta[0]
        free = np.arctanh(rho) if len(rho) == 1 else rho / np.sqrt(1 - rho @ rho - rho.sum() ** 2)
        return np.r_[(beta @ self.x_map.T).ravel() / self.unit, self.z_map @ gamma, shared, free]

    def strength(self, theta):
        if self.outcome == "multinomial":
            return np.linalg.norm(class_correlations(theta[-2:]))
        return abs(np.tanh(theta[-1]))

    def value_and_gradient(self, theta, step=1e-5):
        d, p, q = self.n_indices, self.x.shape[1], self.z.shape[1]
        g = self.z @ theta[d * p : d * p + q]
        point = [*(theta[: d * p].reshape(d, p) @ self.x.T), g[self.selected], *theta[d * p + q :]]

        def moved(i, by):
            return self.rows(self.y, *(v + by * (i == j) for j, v in enumerate(point)))

        slopes = [(moved(i, step) - moved(i, -step)) / (2 * step) for i in range(len(point))]
        by_g = (log_ndtr(-g - step) - log_ndtr(-g + step)) / (2 * step)
        by_g[self.selected] = slopes[d]
        gradient = np.r_[
            (slopes[:d] @ self.x).ravel(), by_g @ self.z, np.sum(slopes[d + 1 :], axis=1)
        ]
        return moved(0, 0).sum() + log_ndtr(-g[~self.selected]).sum(), gradient

    def distance_from_maximum(self, theta):
        """Newton's step in standard errors, or inf if the Hessian is not negative definite."""
        gradient = self.value_and_gradient(theta)[1]
        steps = 1e-4 * np.eye(len(theta))
        rises = [
            self.value_and_gradient(theta - s)[1] - self.value_and_gradient(theta + s)[1]
            for s in steps
        ]
        information = (rises + np.transpose(rises)) / 4e-4
        if not np.isfinite(information).all() or np.linalg.eigvalsh(information)[0] <= 0:
            return np.inf, 0
        distance = np.sqrt(gradient @ np.linalg.solve(information, gradient))
        return distance, np.linalg.eigvalsh(information)[0]

    def finds_interior_maximum(self, start):
        """BFGS must stop where no direction is flat, as it is on the way to infinity."""

        def loss(theta):
            value, gradient = self.value_and_gradient(theta)
            return (-value, -gradient) if np.isfinite(value + gradient.sum()) else (1e10, 0 * theta)

        theta = minimize(loss, start, jac=True, method="BFGS", options={"gtol": 1e-5}).x
        if self.strength(theta) > 0.9999:
            return False
        distance, curvature = self.distance_from_maximum(theta)
        return distance < 1e-3 and curvature > 0.01


def orthonormal(design):
    q, r = np.linalg.qr(design)
    return q * len(design) ** 0.5, r / len(design) ** 0.5
