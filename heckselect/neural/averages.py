"""The results' methods that average over rows."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from heckselect.data.dataset import ByEquation, Regressors
from heckselect.data.table import is_dask
from heckselect.errors import HeckselectError, check_keywords, listing, warn
from heckselect.formula.variables import describe_variables
from heckselect.neural import means
from heckselect.neural.debiasing import Debiaser
from heckselect.neural.devices import isolated
from heckselect.neural.indices import NeuralIndices
from heckselect.neural.inputs import Items, valid_rows
from heckselect.neural.problem import Problem
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Integers
from heckselect.postestimation.delta import Reader
from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.groups import AveragedRows
from heckselect.postestimation.margins import marginal_effects
from heckselect.postestimation.population import refuse_absent
from heckselect.postestimation.prediction import LinearIndices
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.rows import AveragingResults
from heckselect.results.tables.origin import Averaging, effects_with_origin, with_origin

_GREAT_SKEW, _ROWS_FOR_SKEW = 3.0, 100_000
_SHARED_KEYWORDS = ("which", "at", "by", "data", "domain", "exponentiate", "weights")


@dataclass(frozen=True)
class CrossFitting:
    """The fit's rows, and the fold that held each one out."""

    problem: Problem
    folds: Integers
    inputs: ByEquation[Regressors | Items]


class DebiasedResults(AveragingResults):
    """What the held-out rows allow: averages and effects that are free of the networks' bias."""

    _indices: NeuralIndices
    _has_rows = True  # a result without them has no `_cross_fitting`, and refuses first
    _cross_fitting: CrossFitting | None  # None in a loaded result, and with cov_type="none"

    @numerics
    @with_shared_text
    def average(
        self,
        which: str = "population",
        by: Any = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        *,
        domain: Hashable = None,
        exponentiate: bool = False,
        weights: Any = None,
        alpha: float = 0.05,
        **unknown: object,
    ) -> pd.DataFrame:
        """The weighted mean of a prediction, cross-fitted and debiased.

        So it differs a little from the mean of `predict`, which has the networks' own bias. Its
        error counts the sampling of the rows too, with the fit's clusters.

        Parameters
        ----------
        {prediction}
        {by}
        at
            Values at which to set variables on every row. A list gives a result for each.
        {averaged_rows}
        {alpha}

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.
        """
        check_keywords("average", unknown, (*_SHARED_KEYWORDS, "alpha"))
        debiaser = self._debiaser(which, domain, exponentiate)
        if at is not None:
            _refuse_items("`at`", debiaser)
        reader = self._reader(debiaser)
        with isolated(self._indices.device):
            rows = self._rows_in_memory(reader, data, weights, by)
            table = means.average(debiaser, reader, rows, at, alpha)
        doubts = _warn_of_points(debiaser, reader, at or ())
        if table["estimate"].isna().any():
            warn("A group has no average, since none of its rows is held out or has a prediction.")
        return with_origin(
            table, self, Averaging(reader.target, at, rows, data is not None), doubts
        )

    @numerics
    @with_shared_text
    def get_margeff(
        self,
        which: str = "population",
        at: str | Mapping[str, object] = "overall",
        domain: Hashable = None,
        *,
        exponentiate: bool = False,
        variables: str | Iterable[str] | None = None,
        by: Any = None,
        data: Any = None,
        weights: Any = None,
        **unknown: object,
    ) -> MarginalEffects:
        """Average marginal effects of each variable, cross-fitted and debiased.

        A continuous variable gets a derivative. A factor or a 0/1 variable gets the change from
        its first level. The errors count the sampling of the rows too.

        Parameters
        ----------
        {prediction}
        at, variables
            As for a linear model: where to hold variables, and which of them to report.
        {by}
        {averaged_rows}

        Returns
        -------
        MarginalEffects
            The effects on the prediction `which`, with their standard errors.
        """
        check_keywords("get_margeff", unknown, (*_SHARED_KEYWORDS, "variables"))
        debiaser = self._debiaser(which, domain, exponentiate)
        _refuse_items("An effect", debiaser)
        reader = self._reader(debiaser)
        rows = self._rows_in_memory(reader, data, weights, by)
        refuse_absent(reader, rows, held=at if isinstance(at, Mapping) else ())
        with isolated(self._indices.device):
            effects = marginal_effects(
                reader,
                self._parameters,
                replace(rows, absent=()),
                at=at,
                wanted=variables,
                known=self._info.variables,
                alerts=self._fit_info.alerts,
                estimator=partial(means.effects, debiaser, rows.is_given),
            )
        centred = () if at == "overall" else reader.variables
        doubts = _warn_of_points(debiaser, reader, at if isinstance(at, Mapping) else centred)
        doubts += _warn_of_skew(debiaser, effects.kinds)
        notes = doubts
        if debiaser.trained.n_folds == 1 and not (rows.is_given or debiaser.trained.is_linear):
            notes += ("With one fold, only the held-out rows among these count.",)
        frame = effects._frame
        effects = replace(effects, _frame=replace(frame, notes=(*frame.notes, *notes)))
        return effects_with_origin(
            effects, self, Averaging(reader.target, at, rows, data is not None), doubts
        )

    def _debiaser(self, which: str, domain: Hashable, exponentiate: bool) -> Debiaser:
        target, fitted = self._target(which, domain, exponentiate), self._cross_fitting
        if fitted is None:
            raise HeckselectError(
                "A network's averages and effects are debiased on its held-out rows. A loaded "
                'result has none, and cov_type="none" makes no use of them. Fit the model again, '
                "or take the mean of predict(), which has no standard error."
            )
        f, g = (own.to(self._indices.device) for own in (self._indices.f, self._indices.g))
        return Debiaser(
            fitted.problem, fitted.folds, ByEquation(f, g), fitted.inputs, self._parameters, target
        )

    def _reader(self, debiaser: Debiaser) -> Reader:
        """It needs the designs only, so there are no coefficients."""
        dataset, none = debiaser.problem.dataset, np.zeros((0, 0))
        indices = LinearIndices(dataset.outcome.design, dataset.selection.design, none, none)
        return Reader(debiaser.target, indices, self._info.roles)

    def _rows_in_memory(self, reader: Reader, data: Any, weights: Any, by: Any) -> AveragedRows:
        if is_dask(data):
            raise HeckselectError("A network's averages need `data` in memory, not in Dask.")
        return self._rows_to_average(reader, data, weights, by, finds_subgroups=True)

    def _count_rows(self, reader: Reader, arrays: Any) -> int:
        index = self._indices.f if reader.target.uses_outcome else self._indices.g
        return len(valid_rows(index.bind(arrays, strict=True))[0])


def _warn_of_points(debiaser: Debiaser, reader: Reader, held: Collection[str]) -> tuple[str, ...]:
    """No rows lie at exactly one value of a continuous variable, to debias by."""
    if not held or all(index.is_linear for index in compress(debiaser.indices, debiaser.uses)):
        return ()
    dataset = debiaser.problem.dataset
    table, _ = reader.as_table(dataset.source)
    known = describe_variables(reader.formulas, table, dataset.rows.selected)
    if not (continuous := [name for name in held if known[name].spread]):
        return ()
    doubt = (
        f"Debiasing needs an average over rows, and {listing(continuous)} is held at one value. So "
        "some of the networks' bias remains, and the intervals may be too narrow."
    )
    warn(doubt)
    return (doubt,)


def _warn_of_skew(debiaser: Debiaser, kinds: Mapping[str, str]) -> tuple[str, ...]:
    """Once it is standardised, most of its rows lie too close together for a network to bend."""
    dataset, skewed = debiaser.problem.dataset, dict[str, float]()
    pairs = zip(debiaser.indices, (dataset.outcome, dataset.selection), strict=True)
    for index, regressors in compress(pairs, debiaser.uses):
        names = regressors.design.names
        if not index.is_linear:
            columns = regressors.take(np.flatnonzero(regressors.valid)[:_ROWS_FOR_SKEW])
            skews = pd.DataFrame(columns.T, columns=names).skew().abs()
            skewed |= skews[skews > _GREAT_SKEW].to_dict()
    if not (moved := [name for name in skewed if kinds.get(name) == "derivative"]):
        return ()
    doubt = (
        f"{listing(moved)} is very skewed, so its effect may be biased by more than its standard "
        "error. Enter it in the formula as a logarithm. Its effect is then still in its own units."
    )
    warn(doubt)
    return (doubt,)


def _refuse_items(what: str, debiaser: Debiaser) -> None:
    if any(index.scaling is None for index in compress(debiaser.indices, debiaser.uses)):
        raise HeckselectError(
            f"{what} needs named variables, and this prediction's inputs are a tensor or a Dataset."
        )
