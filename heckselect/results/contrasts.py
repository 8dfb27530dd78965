"""Tests returned as statsmodels returns them. Imported late, since statsmodels is slow to load."""

from typing import Any

import numpy as np
from statsmodels.stats.contrast import ContrastResults

from heckselect.errors import HeckselectError
from heckselect.results.inference import Hypothesis, Parameters, critical_value
from heckselect.types import Floats


class ZTests(ContrastResults):
    """One z test per row. A row with a single parameter has its own test and interval."""

    def __init__(self, parameters: Parameters, given: Any) -> None:
        hypothesis = parameters.hypothesis(given)
        errors = parameters.test_errors(hypothesis)
        if not errors.all():
            raise HeckselectError("A fixed or tied combination of parameters has no test.")
        statistics = hypothesis.deviation / errors
        for i in (np.count_nonzero(hypothesis.rows, axis=1) == 1).nonzero()[0]:
            statistics[i] = _own_statistic(parameters, hypothesis, i, statistics[i])
        super().__init__(
            effect=hypothesis.effect,
            statistic=statistics,
            sd=hypothesis.effect_se,
            distribution="norm",
        )
        self._parameters, self._hypothesis = parameters, hypothesis

    def conf_int(self, alpha: float = 0.05) -> Floats:
        rows = self._hypothesis.rows
        symmetric = self.effect[:, None] + np.outer(self.sd, [-1, 1]) * critical_value(alpha)
        own = np.sort(rows @ self._parameters.intervals(alpha)[self._hypothesis.involved])
        return np.where(np.count_nonzero(rows, axis=1)[:, None] == 1, own, symmetric)


def _own_statistic(parameters: Parameters, hypothesis: Hypothesis, row: int, wald: float) -> float:
    (column,) = hypothesis.rows[row].nonzero()[0]
    position, size = hypothesis.involved.nonzero()[0][column], len(parameters.values)
    target = hypothesis.targets[row] / hypothesis.rows[row, column]
    return parameters.profiled(np.full(size, target), np.full(size, wald))[position]


def wald_test(parameters: Parameters, given: Any, df_denom: int | None) -> ContrastResults:
    """A χ² test, or with `df_denom` an F test."""
    statistic, df = parameters.wald(given)
    if df_denom is not None:
        return ContrastResults(F=statistic / df, df_denom=df_denom, df_num=df)
    return ContrastResults(
        chi2=statistic, df_denom=df, statistic=statistic, distribution="chi2", dist_args=(df,)
    )
