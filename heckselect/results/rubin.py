"""Rubin's rules, which combine the analyses of several imputed data sets."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from heckselect.errors import HeckselectError, listing
from heckselect.numerics.types import Floats
from heckselect.postestimation.cells import column_titles, format_rows
from heckselect.postestimation.functions import ALPHA
from heckselect.postestimation.inference import Parameters, critical_value
from heckselect.postestimation.render import Section, Summary
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.estimates import Estimates
from heckselect.results.other_scales import reported


class _Analysis(NamedTuple):
    estimates: pd.Series
    covariance: Floats
    df: float  # of the complete data


@dataclass(frozen=True, repr=False)
class Combined:
    """What `pool` returns, in the vocabulary of statsmodels.

    Attributes
    ----------
    params, bse
        The means of the estimates, and their standard errors.
    df
        Each estimate's degrees of freedom, by Barnard and Rubin (1999).
    missing_information
        The share of each variance that is due to the missing outcomes. Use at least 100 times
        the largest share as the number of imputations.
    n_imputations
        The number of analyses.
    """

    params: pd.Series
    bse: pd.Series
    df: pd.Series
    missing_information: pd.Series
    n_imputations: int
    _covariance: Floats
    _example: Any  # the first of the fits, which says what they are

    @cached_property
    def _own(self) -> Parameters | None:
        """Where the fits are ours, since σ, ρ and θ each have their own scale and null value."""
        if not isinstance(self._example, Estimates):
            return None
        first = self._example._parameters
        n_derived = len(first.layout.derived_names)
        values = np.r_[self.params, first.values[len(self.params) :]]
        return Parameters.of_reported(
            first.layout, values, np.pad(self._covariance, (0, n_derived)), {}
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @property
    def tvalues(self) -> pd.Series:
        """The estimates over their standard errors. Our own ρ and θ are tested as in one fit."""
        if (own := self._own) is None:
            return self.params / self.bse.where(self.bse > 0)
        return pd.Series(own.z[: len(self.params)], self.params.index)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, from the t distribution."""
        return 2 * stdtr(self.df, -self.tvalues.abs())

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`."""
        return pd.DataFrame(self._covariance, self.params.index, self.params.index, copy=True)

    @with_shared_text
    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals, in columns 0 and 1.

        Parameters
        ----------
        {alpha}
        """
        critical_value(alpha)
        critical = -stdtrit(self.df.to_numpy(), alpha / 2)
        if (own := self._own) is None:
            bounds = self.params.to_numpy()[:, None] + np.outer(critical * self.bse, [-1, 1])
        else:
            bounds = own.wald_intervals(np.resize(critical, len(own.values)))[: len(critical)]
        return pd.DataFrame(bounds, self.params.index)

    @with_shared_text
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The columns `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.

        Parameters
        ----------
        {alpha}
        """
        bounds = self.conf_int(alpha)
        columns = {"estimate": self.params, "std_err": self.bse, "z": self.tvalues}
        table = pd.DataFrame(
            columns | {"pvalue": self.pvalues, "lower": bounds[0], "upper": bounds[1]}
        )
        table.attrs[ALPHA] = float(alpha)
        return table

    @with_shared_text
    def summary(self, alpha: float = 0.05) -> Summary:
        """The estimates as a table.

        Parameters
        ----------
        {alpha}
        """
        rows = zip(self.params.index, format_rows(self.summary_frame(alpha)), strict=True)
        largest, notes = self.missing_information.max(), tuple[str, ...]()
        if 100 * largest > self.n_imputations:
            notes = (
                f"Up to {largest:.0%} of the information is missing, so about {100 * largest:.0f} "
                "imputations are needed for errors that hardly depend on the seed.",
            )
        return Summary(
            "Estimates combined by Rubin's rules",
            left=(("Imputations:", str(self.n_imputations)),),
            columns=column_titles(alpha, df=1),
            sections=(Section("", tuple((str(name), *cells) for name, cells in rows)),),
            notes=notes,
        )


def pool(fits: Iterable[Any]) -> Combined:
    """Combine the same analysis of each imputed data set, by Rubin's rules.

    Parameters
    ----------
    fits
        Results of statsmodels or of this package, or data frames with the columns `estimate` and
        `std_err`, as `average` returns them.

    Returns
    -------
    Combined
        It has `params`, `bse`, `pvalues`, `conf_int()` and `summary()`.

    Examples
    --------
    >>> import statsmodels.formula.api as smf
    >>> import heckselect as hs
    >>> drawn = hs.simulate.domains(20_000)
    >>> completed = hs.heckman(drawn.formula, drawn.data).fit().impute(5, seed=0)
    >>> combined = hs.pool(smf.ols("y ~ 1", data).fit() for data in completed)
    >>> round(float(combined.params["Intercept"]), 1)
    0.5
    """
    is_list = isinstance(fits, Iterable) and not isinstance(fits, pd.DataFrame)
    if len(fits := list(fits) if is_list else []) < 2:
        raise HeckselectError("`pool` needs a list of at least two fits, one for each imputation.")
    analyses = list(map(_read, fits))
    names, m = analyses[0].estimates.index, len(analyses)
    for analysis in analyses:
        if not (own := analysis.estimates.index).equals(names):
            differing = listing(list(own.symmetric_difference(names))) or "their order"
            raise HeckselectError(
                f"The fits must have the same parameters, but differ in {differing}."
            )
    ours = [fit for fit in fits if isinstance(fit, Estimates)]
    if len({fit._parameters.layout.family.distributions for fit in ours}) > 1:
        raise HeckselectError("The fits assume different distributions, so they cannot be pooled.")
    estimates = np.array([analysis.estimates for analysis in analyses], dtype=float)
    between = (1 + 1 / m) * np.atleast_2d(np.cov(estimates.T))
    total = np.mean([analysis.covariance for analysis in analyses], axis=0) + between
    complete = min(analysis.df for analysis in analyses)
    with np.errstate(all="ignore"):  # a fixed parameter has no variance
        missing = np.nan_to_num(between.diagonal() / total.diagonal())
        observed = (1 - missing) * complete * (1 - 2 / (complete + 3))
        df = 1 / (missing**2 / (m - 1) + np.nan_to_num(1 / observed))
    return Combined(
        params=pd.Series(estimates.mean(axis=0), names),
        bse=pd.Series(np.sqrt(total.diagonal()), names),
        df=pd.Series(df.clip(max=1e12), names),
        missing_information=pd.Series(missing, names),
        n_imputations=m,
        _covariance=total,
        _example=fits[0],
    )


def _read(fit: Any) -> _Analysis:
    if isinstance(fit, pd.DataFrame) and {"estimate", "std_err"} <= set(fit.columns):
        return _Analysis(fit["estimate"], np.diag(fit["std_err"] ** 2), np.inf)
    if not (hasattr(fit, "params") and hasattr(fit, "cov_params")):
        raise HeckselectError(
            "`pool` takes fitted results, or tables with `estimate` and `std_err`, not a "
            f"{type(fit).__name__}. Fit your model to each imputed data set first."
        )
    if getattr(fit, "converged", True) is False:
        raise HeckselectError("One of the fits did not converge, so it has no estimates to pool.")
    df = np.inf
    if getattr(fit, "use_t", False):
        df = getattr(fit, "df_resid_inference", None) or fit.df_resid
    return _Analysis(*reported(fit), float(df))
