"""What linear indices allow without a refit: predictions, effects and averages with errors."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from heckselect.data.table import is_dask
from heckselect.design.sources import LocalRows
from heckselect.errors import HeckselectError, check_keywords
from heckselect.estimation.fit import Fit
from heckselect.numerics.threads import numerics
from heckselect.postestimation.delta import Designs, Reader
from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.functions import nonlinear_combinations
from heckselect.postestimation.info import LikelihoodStatistics
from heckselect.postestimation.intervals import LazyPrediction, Prediction, predict_with_errors
from heckselect.postestimation.margins import marginal_effects
from heckselect.postestimation.population import average
from heckselect.postestimation.prediction import LinearIndices, Target, predict
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.rows import AveragingResults
from heckselect.results.tables.origin import Averaging, effects_with_origin, with_origin
from heckselect.storage.record import Record


class LinearResults(AveragingResults):
    """What linear indices allow without the estimation data: the delta method."""

    _indices: LinearIndices
    _own_fit: Fit | None = None  # for the rows' influence on the estimates

    @numerics
    @with_shared_text
    def get_prediction(
        self,
        data: Any = None,
        which: str = "population",
        domain: Hashable = None,
        *,
        exponentiate: bool = False,
        **unknown: object,
    ) -> Prediction | LazyPrediction:
        """`predict`, with delta-method standard errors and intervals.

        Parameters
        ----------
        {new_data}
        {prediction}

        Returns
        -------
        Prediction
            Its `summary_frame()` has the intervals. For a Dask data frame, its parts are lazy.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> res.get_prediction(drawn.data.head(3)).summary_frame().columns.tolist()
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        check_keywords("get_prediction", unknown, ("data", "which", "domain", "exponentiate"))
        self._require_convergence()
        target, strict = self._target(which, domain, exponentiate), data is not None
        target.require_level()
        evaluate = partial(
            predict_with_errors, target, self._indices, self._parameters, strict=strict
        )
        data = self._given(data)
        if data is None and self._partitioned is not None:
            data = self._partitioned.frame
        return (
            LazyPrediction(data, evaluate) if is_dask(data) else evaluate(self._data(data, target))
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
        """Average marginal effects of each variable, through every term and both equations.

        A continuous variable gets a derivative. A factor or a 0/1 variable gets the change from
        its first level.

        Parameters
        ----------
        {prediction}
        at
            "overall" leaves the variables as observed. "mean" and "median" hold the continuous
            ones there. A dict holds those that it names. The rest are averaged over.
        variables
            The names to report. By default, all.
        {by}
        {averaged_rows}

        Returns
        -------
        MarginalEffects
            The effects on the prediction `which`, with their standard errors.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> effect = res.get_margeff().margeff["x1"]
        >>> bool(abs(effect - res.params["outcome.x1"]) < 1e-9)
        True
        """
        check_keywords(
            "get_margeff",
            unknown,
            ("which", "at", "domain", "exponentiate", "variables", "by", "data", "weights"),
        )
        reader = self._reader(which, domain, exponentiate)
        rows = self._rows_to_average(reader, data, weights, by)
        absent = tuple(name for name in rows.absent if name in reader.variables)
        if unheld := tuple(
            name for name in absent if not isinstance(at, Mapping) or name not in at
        ):
            # An effect that is the same on every row can be had from the selected ones.
            rows = replace(rows, source=LocalRows.of_data(self._dataset))
        effects = marginal_effects(
            reader,
            self._parameters,
            replace(rows, absent=unheld),
            at=at,
            wanted=variables,
            known=self._info.variables,
            alerts=self._fit_info.alerts,
        )
        return effects_with_origin(
            effects, self, Averaging(reader.target, at, rows, data is not None)
        )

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
        """The weighted mean of a prediction, such as a prevalence corrected for selection.

        Its error counts the sampling of the rows too, with the fit's clusters or survey design.
        Rows from elsewhere are taken as a random sample that is independent of the fit.

        Parameters
        ----------
        {prediction}
        {by}
        at
            Variables to set to one value on every row, such as `{"age": 40}`. A list of values
            gives a result for each.
        {averaged_rows}
        {alpha}

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit()
        >>> res.average(at={"x1": [0, 1]})["estimate"].round(1).to_dict()
        {0: 0.5, 1: 1.1}
        """
        valid = "which", "by", "at", "data", "domain", "exponentiate", "weights", "alpha"
        check_keywords("average", unknown, valid)
        reader = self._reader(which, domain, exponentiate)
        reader.target.require_level()
        if data is None and self.likelihood == "truncated":
            raise HeckselectError(
                "The rows of a truncated fit are all selected, so they do not stand for the "
                "population. Pass a sample of it as `data`."
            )
        rows = self._rows_to_average(reader, data, weights, by, finds_subgroups=True)
        fit = None if rows.is_given else self._own_fit
        table = average(reader, self._inference, rows, at, fit, alpha)
        return with_origin(table, self, Averaging(reader.target, at, rows, data is not None))

    @numerics
    @with_shared_text
    def nlcom(self, function: Callable[[pd.Series], Any], alpha: float = 0.05) -> pd.DataFrame:
        """Any smooth function of the parameters, with its delta-method standard error.

        Parameters
        ----------
        function
            It takes a Series like `params`, and returns a number, or a list, dict or Series.
        {alpha}

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit()
        >>> res.nlcom(lambda b: {"lambda": b["rho"] * b["sigma"]})["estimate"].round(1).to_dict()
        {'lambda': 0.5}
        """
        self._require_convergence()
        return nonlinear_combinations(self._inference, function, alpha)

    def _reader(self, which: str, domain: Hashable, exponentiate: bool) -> Reader:
        target = self._target(which, domain, exponentiate)
        self._require_convergence()
        unlisted: tuple[str, ...] = ()
        if (panel := self._panel) is not None:
            own = " ".join(set(target.layout.outcome_columns) - set(panel.means))
            is_stated = re.search(rf"\b{re.escape(panel.time)}\b", own)
            unlisted = (*panel.means, *(() if is_stated else [panel.time]))
        return Reader(target, self._indices, self._info.roles, unlisted)

    def _count_rows(self, reader: Reader, arrays: Any) -> int:
        return len(Designs.bind(reader.target, self._indices, arrays, strict=True).valid)

    def _predictor(self, target: Target, *, strict: bool) -> Callable[[Any], Any]:
        x, z = self._indices.outcome_design, self._indices.selection_design
        predictors = [
            partial(predict, target, LinearIndices.of(x, z, own), own.values, strict=strict)
            for own in self._parameters.variants(is_linear=target.is_index)
        ]
        if len(predictors) == 1:
            return predictors[0]
        return lambda data: sum(own(data) for own in predictors) / len(predictors)

    def _record(self) -> Record:
        designs = self._indices.outcome_design, self._indices.selection_design
        return self._record_with(self._statistics_without_refits, designs)

    @property
    def _statistics_without_refits(self) -> LikelihoodStatistics:
        return self._statistics
