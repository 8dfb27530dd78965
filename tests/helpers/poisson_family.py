"""An outcome that the package does not know. Registering it is all that the contract needs."""

import numpy as np
from scipy.special import log_ndtr

from heckselect.families.base import Draw, FormulaFamily
from heckselect.families.links import LOG
from heckselect.families.predictors import Predictor
from heckselect.numerics.jets import exp, log, log_cdf, log_density, log_gamma, log_sum_exp, sqrt

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(20)
LOG_WEIGHTS = np.log(WEIGHTS) + NODES**2 / 2  # for an integrand that holds its own density


class Poisson(FormulaFamily):
    """y is Poisson with mean exp(f + σu). u is normal, with correlation ρ to selection's error."""

    title = "Poisson model with selection"
    prediction_range = "positive"
    shared = (Predictor("sigma", link=LOG),)

    def log_likelihood(self, y, outcome, selection, sigma, rho):
        """log ∫ Poisson(y; exp(f + σu)) Φ((g + ρu)/√(1 − ρ²)) φ(u) du, by Gauss-Hermite.

        A large count leaves u little room, so the nodes follow its distribution given y, in which
        f + σu is seen as log(y + ½) with precision y + ½.
        """
        spread = (1 + sigma**2 * (y + 0.5)) ** -0.5
        centre = sigma * spread**2 * (y + 0.5) * (log(y + 0.5) - outcome)
        steepness, terms = 1 / sqrt(1 - rho**2), []
        for node, log_weight in zip(NODES.tolist(), LOG_WEIGHTS.tolist(), strict=True):
            u = centre + spread * node
            log_mean, log_selected = outcome + sigma * u, log_cdf((selection + rho * u) * steepness)
            terms.append(y * log_mean - exp(log_mean) + log_selected + log_density(u) + log_weight)
        return log_sum_exp(terms) + log(spread) - log_gamma(y + 1)

    def population(self, f, shared):
        return np.exp(f + shared[0] ** 2 / 2)

    def conditional(self, f, g, shared, rho):
        return self.population(f + log_ndtr(g + rho[0] * shared[0]) - log_ndtr(g), shared)

    def draw(self, f, shared, rng):
        u = rng.standard_normal(f.shape[1:])
        return Draw(rng.poisson(np.exp(f[0] + shared[0] * u)), u)
