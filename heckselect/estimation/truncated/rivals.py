"""The models that bend the truncated one, or explain the same data without selection.

Their extra terms follow the fitted selection index t: only there can they mimic it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from heckselect.design.blocks import Block, Sums
from heckselect.design.layout import Layout
from heckselect.estimation.climb import Restriction
from heckselect.estimation.objective import Objective
from heckselect.estimation.truncated.domain_rows import DomainRows, joint_objective
from heckselect.estimation.truncated.penalties import CorrelationPenalty, IndexPenalty
from heckselect.families import cases
from heckselect.families.departures import Departure
from heckselect.numerics.mixed import dense
from heckselect.numerics.types import Floats, Integers

SHAPE = "skewed or heavy-tailed errors"
VARIANCE = "an error variance that moves with the covariates"
MEAN = "a mean that bends or depends on the selection covariates"
DOMAINS = "a mean or variance of its own in each domain"


@dataclass(frozen=True)
class Rival:
    """`mean` and `variance` map a row's `features` to the columns that they add."""

    departures: tuple[str, ...]
    family: Departure
    direction: Floats  # of t
    mean: Floats
    variance: Floats
    start: Floats | None = None  # where it is not the truncated fit, or least squares

    @property
    def has_selection(self) -> bool:
        return self.family.selection == "by domain"

    def objective(self, domains: Sequence[DomainRows]) -> Objective:
        """The log-likelihood, less the truncated fit's own penalty."""
        plain = joint_objective(domains)
        penalties = dict(plain.layout.penalties)
        if self.family.selection == "constant":
            rate = sum(domain.correlation_penalty.rate for domain in domains)
            penalties["selection", None] = IndexPenalty(np.ones((1, 1)), np.array([rate]))
            penalties["rho", None] = CorrelationPenalty(rate)
        layout = replace(
            plain.layout,
            family=self.family,
            outcome_columns=("",) * (len(domains[0].x) + len(self.mean)),
            other_columns={"variance": ("",) * (1 + len(self.variance))},
            penalties=penalties,
        )
        blocks = plain.blocks.apply(self._with_columns)
        return Objective(layout, blocks, cases.members_only(self.family), plain.weight)

    def restriction(self, layout: Layout) -> Restriction:
        """The first domain has no shifts of its own."""
        shifts = (p for p in layout.predictors_by_domain[0] if p.name in self.family.domain_effects)
        return Restriction.none(layout).fixing(layout.positions_of(shifts))

    def start_from(self, layout: Layout, fitted_layout: Layout, fitted: Floats) -> Floats:
        theta = np.zeros(layout.size) if self.start is None else self.start
        if self.has_selection:
            theta[fitted_layout.beta] = fitted[fitted_layout.beta]
            theta[layout.gamma] = fitted[fitted_layout.gamma]
            theta[layout.rho] = fitted[fitted_layout.rho]
            theta[layout.shared.start] = fitted[fitted_layout.shared.start]
        return theta

    def _with_columns(self, block: Block) -> Block:
        columns = _features(block, self.direction)
        variance = np.vstack((columns[:1], self.variance @ columns))
        x = np.vstack((dense(block.x), self.mean @ columns))
        return replace(block, x=x, other_designs={"variance": variance})


def rivals(domains: Sequence[DomainRows], theta: Floats) -> Iterator[Rival]:
    """Least squares comes first, and then those that most often win on real data."""
    sample = domains[0].whole
    x_mean, z_mean = (total / sample.weight for total in sample.blocks.total(_column_sums))
    direction = _main_direction(sample.layout.split(theta).gamma, z_mean)
    gram = sample.blocks.total(partial(_gram, direction))[0] / sample.weight
    n_features = len(gram)
    one, t, t_squared = np.arange(3)[:, None]
    z, x = np.split(np.arange(3, n_features), [len(z_mean)])
    sloping, bending = _new_columns(gram, one, t), _new_columns(gram, one, np.r_[t, t_squared])
    mean, none = _new_columns(gram, x, np.r_[t_squared, z]), np.zeros((0, n_features))

    def rival(
        departures: tuple[str, ...], family: Departure, mean: Floats = none, variance: Floats = none
    ) -> Rival:
        family = replace(
            family, has_shape=SHAPE in departures, has_variance_equation=bool(len(variance))
        )
        return Rival(departures, family, direction, mean, variance)

    plain = Departure()
    yield rival((), plain)
    for base in (plain, Departure(selection="by domain")):
        if len(mean):
            yield rival((MEAN,), base, mean=mean)
        if len(sloping) and base is plain:
            yield rival((SHAPE, VARIANCE), plain, variance=bending)
            yield rival((VARIANCE,), plain, variance=sloping)
        yield rival((SHAPE,), base)
        if len(bending):
            yield rival((VARIANCE,), base, variance=bending)
    for rho in (0.75, -0.75):
        # At g = 0 the error has mean 0.8ρσ and variance σ²(1 − 0.64ρ²), so this σ and intercept
        # match least squares. The columns are orthonormal, so their means give a constant.
        sigma = 1.25
        start = np.r_[-rho * x_mean, 0, np.log(sigma), np.arctanh(rho)]
        yield Rival((SHAPE,), Departure(selection="constant"), direction, none, none, start)
    if len(domains) > 1:
        for effects in ("mean_shift",), ("mean_shift", "log_sigma_shift"):
            yield rival((DOMAINS,), Departure(domain_effects=effects))


def _features(block: Block, direction: Floats) -> Floats:
    """1, the index t along `direction`, t², z and x."""
    t = direction @ block.z
    return np.vstack((np.ones_like(t), t, t * t, dense(block.z), dense(block.x)))


def _column_sums(block: Block) -> Sums:
    return block.weigh(block.x).sum(axis=1), block.weigh(block.z).sum(axis=1)


def _main_direction(gamma: Floats, mean: Floats) -> Floats:
    """The first principal axis of the domains' selection slopes, each scaled to length 1."""
    # The columns of z are orthonormal, so this removes the constant from each index.
    slopes = gamma - np.outer(gamma @ mean, mean)
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    slopes = np.where(lengths > 1e-8, slopes / lengths, 0)
    return np.linalg.svd(slopes)[2][0] if slopes.any() else np.zeros(len(mean))


def _gram(direction: Floats, block: Block) -> Sums:
    columns = _features(block, direction)
    return (block.weigh(columns) @ columns.T,)


def _new_columns(gram: Floats, old: Integers, new: Integers) -> Floats:
    """A map from the features to an orthonormal basis of what `new` ones add to the `old`."""
    identity = np.eye(len(gram))
    explained = np.linalg.solve(gram[np.ix_(old, old)], gram[np.ix_(old, new)])
    residuals = identity[new] - explained.T @ identity[old]
    variances, axes = np.linalg.eigh(residuals @ gram @ residuals.T)
    kept = variances > 1e-8
    return (axes[:, kept] / np.sqrt(variances[kept])).T @ residuals
