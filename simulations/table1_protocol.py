"""The published protocol: linear models, trained by a fixed number of full-batch Adam steps."""

import itertools

import numpy as np

from heckselect.families.continuous import Continuous
from heckselect.numerics.normal import log_cdf_and_mills

INITIAL_RANGE = 0.707
ERM_STEPS, HECKMAN_STEPS = 200, 300
# The paper gives no settings for its baselines, and these are not tuned.
IRM_PENALTY, VREX_PENALTY, DRO_RATE = 1.0, 1.0, 0.01
# With its penalty on from the start, IRM sticks near β = 0 and never fits the training rows.
IRM_WARM_UP = 100


def adam(gradient, start, rate, steps):
    """Descend with Adam, at its usual decay rates."""
    x, first, second = start, 0, 0
    for step in range(1, steps + 1):
        slope = gradient(x)
        first, second = 0.9 * first + 0.1 * slope, 0.999 * second + 0.001 * slope**2
        x = x - rate * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    return x


class Risks:
    """Each domain's mean squared error R_k(β) = β'Aβ − 2b'β + c."""

    def __init__(self, domains):
        self.a = np.array([x.T @ x / len(y) for x, y in domains])
        self.b = np.array([y @ x / len(y) for x, y in domains])
        self.c = np.array([y @ y / len(y) for _, y in domains])

    def values(self, beta):
        return (self.a @ beta - 2 * self.b) @ beta + self.c

    def gradients(self, beta):
        return 2 * (self.a @ beta - self.b)


def erm(risks):
    """The gradient of the mean risk."""
    return lambda beta: risks.gradients(beta).mean(axis=0)


def irm(risks):
    """IRMv1 adds the mean of (∂R_k(wβ)/∂w at w = 1)², and that derivative is β'∇R_k."""
    steps = itertools.count()

    def gradient(beta):
        slopes = risks.gradients(beta)
        by_scale = (slopes @ beta)[:, None] * (next(steps) >= IRM_WARM_UP)
        return (slopes + 2 * IRM_PENALTY * by_scale * (slopes + 2 * risks.a @ beta)).mean(axis=0)

    return gradient


def group_dro(risks):
    """Each step multiplies a domain's weight by exp(rate · R_k), and descends on Σ q_k R_k."""
    log_weights = np.zeros(len(risks.c))

    def gradient(beta):
        log_weights[:] += DRO_RATE * risks.values(beta)
        weights = np.exp(log_weights - log_weights.max())
        return weights @ risks.gradients(beta) / weights.sum()

    return gradient


def vrex(risks):
    """V-REx adds the variance of the risks."""

    def gradient(beta):
        values = risks.values(beta)
        weights = 1 + 2 * VREX_PENALTY * (values - values.mean())
        return weights @ risks.gradients(beta) / len(values)

    return gradient


def heckman_dg(rng, x, y, members):
    """The paper's Algorithm 1: the probits, and then β, log σ and atanh ρ with g frozen."""
    signs = np.where(members, 1.0, -1.0)

    def probit_gradient(gamma):
        return -(signs * log_cdf_and_mills(signs * (gamma @ x.T))[1]) @ x / len(y)

    gamma = rng.uniform(-INITIAL_RANGE, INITIAL_RANGE, (len(members), x.shape[1]))
    gamma = adam(probit_gradient, gamma, 0.01, HECKMAN_STEPS)

    domain, rows = members.nonzero()
    g, p = (gamma @ x.T)[domain, rows], x.shape[1]
    x_rows, y_rows = x[rows], y[rows]

    def outcome_gradient(theta):
        f, s, a = (x_rows @ theta[:p])[None], theta[p : p + 1], theta[p + 1 :][domain][None]
        by_f, _, by_s, by_a = Continuous().rows(y_rows, f, g, s, a, order=1).first
        return -np.concatenate((by_f @ x_rows, [by_s.sum()], np.bincount(domain, by_a))) / len(y)

    slopes = rng.uniform(-INITIAL_RANGE, INITIAL_RANGE, p - 1)
    start = np.r_[0, slopes, 0, np.arctanh(rng.uniform(-0.9, 0.9, len(members)))]
    return adam(outcome_gradient, start, 0.1, HECKMAN_STEPS)[:p]


def published_fits(rng, trial):
    """β for each row of the published table."""
    domains = Risks([trial.design(rows) for rows in trial.sources])
    gradients = {
        "ERM (oracle)": erm(Risks([trial.design(trial.oracle)])),
        "ERM": erm(Risks([trial.design(trial.train)])),
        "IRM": irm(domains),
        "GroupDRO": group_dro(domains),
        "VREx": vrex(domains),
    }
    start = np.r_[1, rng.uniform(-INITIAL_RANGE, INITIAL_RANGE, 2)]
    fits = {name: adam(gradient, start, 0.1, ERM_STEPS) for name, gradient in gradients.items()}
    members = np.array([np.isin(trial.train, rows) for rows in trial.sources])
    return fits | {"HeckmanDG": heckman_dg(rng, *trial.design(trial.train), members)}
