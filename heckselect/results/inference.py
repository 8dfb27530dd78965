"""Standard errors, intervals and Wald tests, each on the scale that suits its parameter."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from heckselect.errors import HeckselectError, listing
from heckselect.estimation.ridge import ProfileLikelihood
from heckselect.estimation.scales import from_working, to_working
from heckselect.formula.constraints import parse_constraints
from heckselect.layout import Layout
from heckselect.types import Booleans, Floats


@dataclass(frozen=True)
class Hypothesis:
    """R b = q. A row that sets a ρ to a value, or to ± another ρ, is tested on atanh ρ."""

    effect: Floats  # R b
    effect_se: Floats
    deviation: Floats  # R b − q, on the scale of the test
    covariance: Floats  # of `deviation`
    rows: Floats
    targets: Floats
    involved: Booleans


@dataclass(frozen=True)
class Parameters:
    """The parameters, followed by each λ."""

    layout: Layout
    values: Floats
    covariance: Floats
    status: dict[int, str]  # by position: "fixed", "boundary" or "undetermined"
    profile: ProfileLikelihood | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.layout.names + self.layout.derived_names

    @cached_property
    def errors(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @cached_property
    def _on_atanh(self) -> tuple[Floats, Floats]:
        """The values with each ρ as atanh ρ, and the derivative of that map."""
        values, slopes = to_working(self.layout, self.values)
        values[self.layout.shared], slopes[self.layout.shared] = self.values[self.layout.shared], 1
        return values, slopes

    @cached_property
    def z(self) -> Floats:
        values, slopes = self._on_atanh
        wald = values / np.where(self.errors > 0, self.errors * slopes, np.nan)
        return self.profiled(np.zeros(len(values)), wald)

    def profiled(self, targets: Floats, wald: Floats) -> Floats:
        """Each parameter's z against a value: by the profile likelihood if there is one."""
        if self.profile is None:
            return wald
        with np.errstate(invalid="ignore"):  # σ has no logarithm at 0, and keeps Wald's
            working = to_working(self.layout, targets)[0]
        sizes = self.profile.statistics(working, wald)
        return np.where(np.isfinite(wald + working), np.copysign(sizes, wald), wald)

    @property
    def p(self) -> Floats:
        return 2 * ndtr(-np.abs(self.z))

    def intervals(self, alpha: float) -> Floats:
        """(lower, upper) by parameter. Wald's are symmetric, but in atanh ρ and log σ."""
        critical = critical_value(alpha)
        if self.profile is None:
            values, slopes = to_working(self.layout, self.values)
            bounds = values[:, None] + np.outer(self.errors * slopes, [-critical, critical])
        else:
            bounds = self.profile.intervals(critical)
            bounds[[i for i, status in self.status.items() if status != "boundary"]] = np.nan
        return from_working(self.layout, bounds)

    def table(self, alpha: float) -> pd.DataFrame:
        lower, upper = self.intervals(alpha).T
        columns = {"estimate": self.values, "std_err": self.errors, "z": self.z, "pvalue": self.p}
        return pd.DataFrame(columns | {"lower": lower, "upper": upper}, index=list(self.names))

    def hypothesis(self, given: Any) -> Hypothesis:
        rows, targets = self._constraints(given)
        involved = np.count_nonzero(rows, axis=0) > 0
        if lacking := [self.names[i] for i in (involved & np.isnan(self.errors)).nonzero()[0]]:
            raise HeckselectError(f"{listing(lacking)} has no standard error, so it has no test.")
        is_rho = np.zeros(len(self.values), dtype=bool)
        is_rho[self.layout.rho] = True
        sizes, n_terms = np.abs(rows), np.count_nonzero(rows, axis=1)
        size = sizes.max(axis=1)
        is_pair = (n_terms == 2) & (targets == 0) & (sizes.sum(axis=1) == 2 * size)
        on_atanh = ~rows[:, ~is_rho].any(axis=1) & ((n_terms == 1) | is_pair)
        if (np.abs(targets) >= size)[on_atanh].any():
            raise HeckselectError("A correlation can be tested only against values inside (-1, 1).")

        rows, covariance = rows[:, involved], self.covariance[np.ix_(involved, involved)]
        values, slopes = (part[involved] for part in self._on_atanh)
        effect = rows @ self.values[involved]
        transformed = rows @ values - size * np.arctanh(np.where(on_atanh, targets / size, 0))
        gradients = rows * np.where(on_atanh[:, None], slopes, 1)
        return Hypothesis(
            effect,
            np.sqrt(np.abs(((rows @ covariance) * rows).sum(axis=1))),
            np.where(on_atanh, transformed, effect - targets),
            gradients @ covariance @ gradients.T,
            rows,
            targets,
            involved,
        )

    def test_errors(self, hypothesis: Hypothesis) -> Floats:
        """The standard error of each deviation, and 0 where it is no more than rounding."""
        errors = np.sqrt(np.abs(hypothesis.covariance.diagonal()))
        parts = np.abs(hypothesis.rows) @ self.errors[hypothesis.involved]
        return np.where(errors > 1e-7 * parts, errors, 0)

    def wald(self, given: Any) -> tuple[float, int]:
        """The χ² statistic and its degrees of freedom, which is the rank of the covariance."""
        hypothesis = self.hypothesis(given)
        errors = self.test_errors(hypothesis)
        varies = errors > 0
        sizes = np.abs(hypothesis.rows) @ np.abs(self.values[hypothesis.involved])
        scales = np.where(varies, errors, sizes + 1e-100)
        correlation = hypothesis.covariance * np.outer(varies / scales, varies / scales)
        variances, axes = np.linalg.eigh(correlation)
        parts = (hypothesis.deviation / scales) @ axes
        kept = variances > 1e-13 * variances[-1]
        if not kept.any() or np.abs(parts[~kept]).sum() > 1e-5 * (1 + np.abs(parts).max()):
            raise HeckselectError(
                "The hypothesis cannot be tested: the estimates have no variance in one of its "
                "directions. A parameter is fixed or tied, or there are too few clusters."
            )
        return float((parts[kept] ** 2 / variances[kept]).sum()), int(kept.sum())

    def selecting(self, positions: Any) -> Floats:
        """The rows of R that pick these positions."""
        positions = np.arange(len(self.values))[positions]
        return (positions[:, None] == np.arange(len(self.values))).astype(float)

    def _constraints(self, given: Any) -> tuple[Floats, Floats]:
        is_sequence = isinstance(given, list | tuple) and len(given) > 0
        if isinstance(given, str | dict) or (is_sequence and isinstance(given[0], str)):
            given = parse_constraints(list(given) if is_sequence else given, self.names)
        is_pair = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
        try:
            rows = np.atleast_2d(np.asarray(given[0] if is_pair else given, dtype=float))
            targets = np.broadcast_to(np.ravel(given[1] if is_pair else 0).astype(float), len(rows))
        except (TypeError, ValueError) as error:
            raise HeckselectError("A hypothesis is text, a matrix R, or a pair (R, q).") from error
        if rows.shape[1] not in (self.layout.size, len(self.values)) or not rows.any(axis=1).all():
            raise HeckselectError(
                f"R needs {self.layout.size} columns, one per parameter, and no row of zeros."
            )
        return np.pad(rows, ((0, 0), (0, len(self.values) - rows.shape[1]))), targets


def critical_value(alpha: float) -> float:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise HeckselectError(f"`alpha` must lie between 0 and 1 (0.05 for 95%), not {alpha!r}.")
    return float(-ndtri(alpha / 2))
