"""The results of a treatment model: potential outcomes, and the effects of the treatment."""

from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heckselect.data.table import Table
from heckselect.errors import HeckselectError, check_keywords
from heckselect.estimation.regime_checks import overlap
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Booleans
from heckselect.postestimation.diagnostics import instrument_strength
from heckselect.postestimation.effects import MarginalEffects
from heckselect.postestimation.groups import AveragedRows, read_by
from heckselect.postestimation.intervals import LazyPrediction, Prediction, map_rows
from heckselect.postestimation.logarithms import Exponentiation
from heckselect.postestimation.population import NoRowsError
from heckselect.postestimation.prediction import Target
from heckselect.postestimation.render import Summary
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.postestimation.treatment_effects import EFFECTS, Difference
from heckselect.results.delta_method import LinearResults
from heckselect.results.linear import HeckmanResults
from heckselect.results.loaded import LoadedResults
from heckselect.results.regime import RegimeResults
from heckselect.results.replicate import ReplicateResults
from heckselect.results.tables.origin import ORIGIN, Averaging, treatment_with_origin


class TreatmentMethods(LinearResults):
    """What a treatment model's results add, whether they are fitted, loaded or resampled."""

    @numerics
    @with_shared_text
    def treatment_effects(
        self,
        by: Any = None,
        data: Any = None,
        *,
        treated: Any = None,
        exponentiate: bool = False,
        weights: Any = None,
        alpha: float = 0.05,
        **unknown: object,
    ) -> pd.DataFrame:
        """The average effect on everyone (ATE), on the treated (ATT) and on the untreated (ATU).

        For a binary outcome they are differences in probability. The errors count the sampling of
        the rows too, with the fit's clusters or survey design.

        Parameters
        ----------
        {by}
        {averaged_rows}
        {treated}
        {treatment_exponentiate}
        {alpha}

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`. A group with
            no treated row has no ATT.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.treatment(50_000, rho=(0.2, 0.7))
        >>> res = hs.heckswitch(drawn.formula, drawn.data).fit()
        >>> res.treatment_effects()["estimate"].round(1).to_dict()
        {'ATE': 1.0, 'ATT': 1.3, 'ATU': 0.7}
        """
        valid = "by", "data", "treated", "exponentiate", "weights", "alpha"
        check_keywords("treatment_effects", unknown, valid)
        if "effect" in read_by(by):
            raise HeckselectError("The table has a level `effect` already. Rename that in `by`.")
        view, tables = RegimeResults(self, 1, treated), list[pd.DataFrame]()
        for effect, which in EFFECTS.items():
            difference, rows = self._difference(view, which, exponentiate, data, weights, by)
            with suppress(NoRowsError) if tables else nullcontext():  # a regime may have no rows
                tables.append(difference.average(rows, effect, alpha))
        table = pd.concat(tables)
        table = treatment_with_origin(
            table, self, Averaging(difference.reader.target, None, rows, data is not None)
        )
        if table.index.nlevels == 1:
            return table.reindex(list(EFFECTS))
        groups = tables[0].index.to_frame(index=False).iloc[:, :-1]
        every = groups.merge(pd.DataFrame({table.index.names[-1]: list(EFFECTS)}), how="cross")
        return table.reindex(pd.MultiIndex.from_frame(every))

    @numerics
    @with_shared_text
    def marginal_treatment_effect(
        self,
        resistance: ArrayLike | None = None,
        by: Any = None,
        data: Any = None,
        *,
        exponentiate: bool = False,
        weights: Any = None,
        alpha: float = 0.05,
        **unknown: object,
    ) -> pd.DataFrame:
        """The average effect on those whom a given probability of treatment would just win over.

        Its mean over all resistances is the ATE. `plots.marginal_treatment_effect` draws it.

        Parameters
        ----------
        resistance
            Those probabilities. By default 0.05, 0.1, … 0.95. The eager have a low resistance.
        {by}
        {averaged_rows}
        {treatment_exponentiate}
        {alpha}

        Returns
        -------
        DataFrame
            By resistance: `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.treatment(50_000, rho=(0.2, 0.7))
        >>> res = hs.heckswitch(drawn.formula, drawn.data).fit()
        >>> res.marginal_treatment_effect([0.1, 0.5])["estimate"].round(1).to_dict()
        {0.1: 1.7, 0.5: 1.0}
        """
        valid = "resistance", "by", "data", "exponentiate", "weights", "alpha"
        check_keywords("marginal_treatment_effect", unknown, valid)
        difference, rows = self._difference(
            self._regimes[1], "expected", exponentiate, data, weights, by
        )
        averaging = Averaging(difference.reader.target, None, rows, data is not None)
        return treatment_with_origin(difference.marginal(rows, resistance, alpha), self, averaging)

    @with_shared_text
    def predict(  # type: ignore[override]
        self,
        data: Any = None,
        which: str = "population",
        treatment: int | None = None,
        *,
        exponentiate: bool = False,
        **unknown: object,
    ) -> pd.Series | pd.DataFrame:
        """Predict each row's potential outcomes. `data` needs no column for the treatment.

        Parameters
        ----------
        {new_data}
        {potential_outcome}
        {treatment_exponentiate}

        Returns
        -------
        Series or DataFrame
            On the index of `data`. Without `treatment`, it has the columns 0 and 1.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.treatment(50_000)
        >>> res = hs.hecktreat(drawn.formula, drawn.data).fit()
        >>> res.predict({"x1": 0, "x2": 0}).round(1).to_dict("records")
        [{0: 0.5, 1: 1.5}]
        """
        check_keywords("predict", unknown, ("data", "which", "treatment", "exponentiate"))
        if treatment is None and which != "selection":
            return super().predict(data, which, exponentiate=exponentiate)
        return self._regime(which, treatment).predict(data, which, exponentiate=exponentiate)

    @with_shared_text
    def get_prediction(  # type: ignore[override]
        self,
        data: Any = None,
        which: str = "population",
        treatment: int | None = None,
        **options: Any,
    ) -> Prediction | LazyPrediction:
        """`predict` for one potential outcome, with delta-method standard errors and intervals.

        Parameters
        ----------
        {new_data}
        {potential_outcome}
        **options
            `exponentiate`, as for `predict`.

        Returns
        -------
        Prediction
            Its `summary_frame()` has the intervals.
        """
        return self._regime(which, treatment).get_prediction(data, which, **options)

    @with_shared_text
    def get_margeff(  # type: ignore[override]
        self,
        which: str = "population",
        at: Any = "overall",
        treatment: int | None = None,
        *,
        treated: Any = None,
        **options: Any,
    ) -> MarginalEffects:
        """Average marginal effects on one potential outcome, over the same rows as `average`.

        Parameters
        ----------
        {potential_outcome}
        {treated}
        at
            Where to hold the other variables, as for a selection model.
        **options
            As for a selection model's `get_margeff`.

        Returns
        -------
        MarginalEffects
            The effects, with their standard errors.
        """
        return self._regime(which, treatment, treated).get_margeff(which, at, **options)

    @with_shared_text
    def average(  # type: ignore[override]
        self,
        which: str = "population",
        *args: Any,
        treatment: int | None = None,
        treated: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The mean of each potential outcome: for everyone, for the treated or for the untreated.

        The last two are over the rows in that regime.

        Parameters
        ----------
        {potential_outcome}
        {treated}
        *args, **options
            As for a selection model's `average`, such as `by`, `at` and `data`.

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.
        """
        if treatment is not None or which == "selection":
            return self._regime(which, treatment, treated).average(which, *args, **options)
        both = [
            self._regime(which, own, treated).average(which, *args, **options) for own in (0, 1)
        ]
        for own in both:  # the rows now say which treatment
            own.attrs[ORIGIN]["facts"]["Mean of"] = which
        table = pd.concat(both, keys=(0, 1), names=["treatment"])
        return table.droplevel(1) if table.index.names[1:] == [None] else table

    @with_shared_text
    def summary(
        self, alpha: float = 0.05, *, all_levels: bool = False, **unknown: object
    ) -> Summary:
        """The fit as a table, with the strength of its instruments.

        Parameters
        ----------
        {alpha}
        {all_levels}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.
        """
        summary = super().summary(alpha, all_levels=all_levels, **unknown)
        test = instrument_strength(self._info, self._parameters, self._indices.selection_design)
        if not self.converged or not test.df:
            return summary
        alerts = summary.alerts
        if test.is_weak and not np.isnan(test.statistic):
            alerts += (
                f"The instruments are weak ({test.describe()}), so the effect leans on the "
                "errors' distribution and its interval can mislead.",
            )
        line = "Wald test of the instruments", test.describe()
        return replace(summary, alerts=alerts, tests=(*summary.tests, line))

    @property
    def fittedvalues(self) -> pd.Series:
        """The population prediction at each row's own treatment. NaN if the row is not used."""
        if (partitioned := self._partitioned) is None:
            return _at_own_treatment(self.predict(), *self._own_treatments())
        both = self._predictor(self._target("population", None, False), strict=False)
        choose = partitioned.recipe.chooser.rows

        def of_part(part: pd.DataFrame) -> pd.Series:
            rows = choose(Table(part))
            return _at_own_treatment(both(part), rows.is_treated, rows.used)

        return map_rows(partitioned.frame, of_part)

    @property
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`."""
        if (partitioned := self._partitioned) is None:
            return super().resid
        observed = map_rows(
            partitioned.frame,
            lambda part: pd.Series(partitioned.recipe.outcome_by_row(part), part.index),
        )
        return (observed - self.fittedvalues).rename("resid")

    def impute(self, *_: Any, **__: Any) -> NoReturn:
        """Not available for a treatment model: it raises `HeckselectError`."""
        raise HeckselectError(
            "No outcome is missing in a treatment model. predict() gives the potential outcomes."
        )

    def _own_treatments(self) -> tuple[Booleans, Booleans]:
        """Which of the rows that `predict()` gives are treated, and which are used."""
        rows = self._dataset.rows
        return rows.is_treated, rows.used

    @cached_property
    def _regimes(self) -> list[RegimeResults]:
        return [RegimeResults(self, regime) for regime in (0, 1)]

    def _regime(self, which: str, treatment: int | None, treated: Any = None) -> RegimeResults:
        if which == "selection":
            if treatment is not None:
                raise HeckselectError('which="selection" takes no `treatment`.')
            treatment = 1
        if treatment is None:
            raise HeckselectError(
                "Say which potential outcome is meant, with treatment=0 or treatment=1. For their "
                "difference, see treatment_effects()."
            )
        return RegimeResults(self, _regime_number("treatment", treatment), treated)

    @property
    def _exponentiation(self) -> Exponentiation:
        return self.model.exponentiation

    def _target(self, which: str, domain: Hashable, exponentiate: bool) -> Target:
        return self._regimes[1]._target(which, domain, exponentiate)

    def _predictor(self, target: Target, *, strict: bool) -> Callable[[Any], Any]:
        if not target.uses_outcome:
            return self._regimes[1]._predictor(target, strict=strict)
        both = [
            own._predictor(replace(target, layout=own._parameters.layout), strict=strict)
            for own in self._regimes
        ]
        return partial(_side_by_side, both)

    def _difference(
        self, view: RegimeResults, which: str, exponentiate: bool, data: Any, weights: Any, by: Any
    ) -> tuple[Difference, AveragedRows]:
        """Every row counts, even one with an undetermined outcome, which then makes a mean NaN."""
        reader = view._reader("population", None, exponentiate)
        reader = replace(
            reader,
            target=replace(reader.target, which=which, title=which),
            indices=replace(reader.indices, unknown=None),
        )
        rows = view._rows_to_average(reader, data, weights, by, finds_subgroups=True)
        parameters = replace(view._inference, layout=self._parameters.layout)
        return Difference(reader, parameters, None if rows.is_given else self._own_fit), rows


def _regime_number(option: str, given: Any) -> int:
    if np.ndim(given) or given not in (0, 1):
        raise HeckselectError(
            f"`{option}` is 0 for the untreated or 1 for the treated, not {given!r}."
        )
    return int(given)


def _side_by_side(predictors: list[Callable[[Any], pd.Series]], data: Any) -> pd.DataFrame:
    untreated, treated = (own(data) for own in predictors)
    both = {0: untreated.to_numpy(), 1: treated.to_numpy()}
    return pd.DataFrame(both, treated.index).rename_axis(columns="treatment")


def _at_own_treatment(both: pd.DataFrame, is_treated: Booleans, is_used: Booleans) -> pd.Series:
    own = np.where(is_used, np.where(is_treated, both[1], both[0]), np.nan)
    return pd.Series(own, both.index, name="population")


class TreatmentReplicate(TreatmentMethods, ReplicateResults):
    """A treatment model's result for a resample."""

    resid = ReplicateResults.resid

    def _own_treatments(self) -> tuple[Booleans, Booleans]:
        is_treated, is_used = super()._own_treatments()
        return is_treated[self.model.drawn], is_used[self.model.drawn]


class LoadedTreatment(TreatmentMethods, LoadedResults):
    """A treatment model's result that was read from a file."""


class TreatmentResults(TreatmentMethods, HeckmanResults):
    """What `fit` returns for a treatment model. It has all that `HeckmanResults` has.

    Attributes
    ----------
    model
        The model that was fitted. Its `fit` can be called again, with other options.
    """

    _replicate_type = TreatmentReplicate

    @property
    @numerics
    def _overlap(self) -> pd.DataFrame:
        sample = self._run.sample
        return overlap(sample, self._run.estimate.theta[sample.layout.gamma])

    def _correlations_of(self, domain: Hashable) -> list[int]:
        """A switching regression's `domain` is a regime."""
        if self._parameters.layout.family.n_regimes == 1:
            return super()._correlations_of(domain)
        return [0, 1] if domain is None else [_regime_number("domain", domain)]
