"""What every model with linear indices does: read its data, and fit."""

from collections.abc import Mapping
from copy import copy
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd

from heckselect.data.arrays import dataset_from_arrays
from heckselect.data.collinearity import omitting_collinear, warn_of_omissions
from heckselect.data.dataset import Dataset, refuse_domain_effects, warn_of_unseen_outcomes
from heckselect.data.reference import refuse_stray_options
from heckselect.data.rows import RowOptions, Treatment
from heckselect.data.table import Table, is_dask
from heckselect.design.layout import regression_names
from heckselect.design.sample import Sample, build_sample
from heckselect.design.totals import refuse_without_contrast
from heckselect.errors import (
    HeckselectError,
    UnavailableError,
    check_choice,
    check_flag,
    check_keywords,
    listing,
)
from heckselect.estimation.choice import Choice, choose
from heckselect.estimation.covariance import Sampling
from heckselect.estimation.fit import run_fit
from heckselect.estimation.instruments.cross_section import TwoStage
from heckselect.estimation.options import covariance_type, fit_options
from heckselect.estimation.read_sampling import local_sampling, read_sampling
from heckselect.estimation.series import refuse_unidentified, without_intercept
from heckselect.families.base import Family
from heckselect.families.options import (
    DEFAULTS,
    Specification,
    series_family,
    specify,
    with_instruments,
)
from heckselect.formula.build import caller_scope, dataset_from_formula
from heckselect.formula.entity_dummies import warn_of_entity_dummies
from heckselect.formula.instruments import endogenous_columns
from heckselect.formula.split import split_formula
from heckselect.numerics.newton import MAX_ITERATIONS
from heckselect.numerics.progress import Progress
from heckselect.numerics.threads import numerics
from heckselect.postestimation.info import ModelInfo
from heckselect.postestimation.logarithms import Exponentiation, objection_to
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.instrumented import InstrumentedResults
from heckselect.results.linear import HeckmanResults

if TYPE_CHECKING:  # it loads Dask
    from heckselect.partitioned.build import Partitioned

_MODEL_KEYWORDS = (
    "weights",
    "freq_weights",
    "missing",
    "likelihood",
    "reference",
    "population_size",
    "reference_weights",
)
_FIT_KEYWORDS = (
    "method",
    "cov_type",
    "cov_kwds",
    "maxiter",
    "start_params",
    "fix_rho",
    "common_rho",
    "search",
    "check",
    "series",
    "progress",
)


@with_shared_text
class SelectionModel:
    """A selection model with linear indices, from arrays or from a formula.

    Parameters
    ----------
    {arrays}
    {model_options}
    {family_options}

    Attributes
    ----------
    formula, likelihood
        As they were given, or None.
    """

    family_type: ClassVar[type[Family]]
    results_type: ClassVar[type[HeckmanResults]] = HeckmanResults
    treatment: ClassVar[Treatment | None] = None  # where the selection is one
    partitioned: "Partitioned | None" = None  # the Dask data frame, where `data` is one

    def __init__(
        self,
        endog: Any,
        exog: Any,
        selection: Any,
        exog_select: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        missing: str = "drop",
        likelihood: str | None = None,
        reference: Any = None,
        population_size: float | None = None,
        reference_weights: Any = None,
        **family_options: Any,
    ) -> None:
        options = RowOptions(
            weights, freq_weights, missing, reference, population_size, reference_weights
        )
        family = self._specified(options, likelihood, family_options)
        if family.equations:
            raise HeckselectError(f"{listing(family.equations)} needs a model from a formula.")
        is_interval = family.kind.n_response_columns > 1
        dataset = dataset_from_arrays(
            endog, exog, selection, exog_select, options, is_interval=is_interval
        )
        self._load(dataset, None, likelihood, family)

    @classmethod
    @with_shared_text
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        missing: str = "drop",
        likelihood: str | None = None,
        reference: Any = None,
        population_size: float | None = None,
        reference_weights: Any = None,
        **family_options: Any,
    ) -> Self:
        """Build the model from a formula and a data frame.

        Parameters
        ----------
        {formula}
        {model_options}
        {family_options}

        Returns
        -------
        model
            Its `fit()` gives the results.

        Examples
        --------
        >>> import heckselect as hs
        >>> data = hs.simulate.domains(20_000, n_domains=2, rho=[0.6, -0.3]).data
        >>> res = hs.Heckman.from_formula("y ~ x1 + x2 | s1 + s2 ~ x1 + x2 + z1", data).fit()
        >>> res.params.filter(like="rho").round(1).to_dict()
        {'rho[s1]': 0.6, 'rho[s2]': -0.3}
        """
        options = RowOptions(
            weights, freq_weights, missing, reference, population_size, reference_weights
        )
        return cls._from_formula(formula, data, caller_scope(), options, likelihood, family_options)

    @classmethod
    def _with_keywords(
        cls, formula: str, data: Any, scope: Mapping[str, Any], keywords: Mapping[str, Any]
    ) -> Self:
        """`from_formula`, for a caller further out."""
        others = dict(keywords)
        of_rows = {
            own.name: others.pop(own.name) for own in fields(RowOptions) if own.name in others
        }
        likelihood = others.pop("likelihood", None)
        return cls._from_formula(formula, data, scope, RowOptions(**of_rows), likelihood, others)

    @classmethod
    def _from_formula(
        cls,
        formula: str,
        data: Any,
        scope: Mapping[str, Any],
        options: RowOptions,
        likelihood: str | None,
        family_options: Mapping[str, Any],
    ) -> Self:
        family = cls._specified(options, likelihood, family_options)
        sides = split_formula(formula, takes_instruments=cls.treatment is None)
        if sides.endogenous_terms:
            family = with_instruments(family, likelihood)
        model = cls.__new__(cls)
        if not is_dask(data):
            dataset = dataset_from_formula(
                sides,
                data,
                scope,
                options,
                thresholds=family.kind.replaces_intercept,
                equations=family.equations,
                treatment=cls.treatment,
            )
            model._load(dataset, formula, likelihood, family)
            return model
        if likelihood == "truncated":
            raise HeckselectError(
                'likelihood="truncated" needs a pandas data frame, not a Dask one.'
            )
        if options.reference is not None:
            raise HeckselectError("With `reference`, the data must be in memory, not in Dask.")
        from heckselect.partitioned.build import build_partitioned

        with Progress(True):
            parts = build_partitioned(
                sides,
                data,
                scope,
                options,
                family.kind,
                fields=family.fields,
                equations=family.equations,
                treatment=cls.treatment,
            )
        model.dataset, model.sample, model.partitioned = parts
        model.formula, model.likelihood = formula, likelihood
        return model

    @classmethod
    def _specified(
        cls, options: RowOptions, likelihood: str | None, family_options: Mapping[str, Any]
    ) -> Specification:
        """Checks all the keywords."""
        check_keywords(cls.__name__, family_options, (*_MODEL_KEYWORDS, *DEFAULTS))
        family = specify(cls.family_type, family_options)
        refuse_stray_options(options)
        if likelihood == "truncated" and options.reference is not None:
            raise HeckselectError('likelihood="truncated" makes no use of a `reference`.')
        if likelihood is not None:
            check_choice("likelihood", likelihood, ("censored", "truncated"))
        if likelihood == "truncated" and likelihood not in family.kind.estimators:
            raise HeckselectError(
                'likelihood="truncated" needs a continuous outcome with normal errors, a probit '
                "selection, and no equation for sigma or rho."
            )
        return family

    def _load(
        self, dataset: Dataset, formula: str | None, likelihood: str | None, family: Specification
    ) -> None:
        self.formula, self.likelihood = formula, likelihood
        build = partial(
            build_sample,
            family_type=family.kind,
            fields=family.fields,
            truncated=likelihood == "truncated",
        )
        self.dataset, self.sample = omitting_collinear(dataset, build)

    @property
    def endog_names(self) -> str:
        """The outcome's name."""
        return self.dataset.outcome_name

    @cached_property
    def exog_names(self) -> list[str]:
        """One name per parameter, with `educ` for `outcome.educ`, as `summary_col` shows them."""
        return regression_names(self.sample.layout.names)

    @property
    def data(self) -> Any:
        """The data frame that the model was built from."""
        if self.partitioned is not None:
            return self.partitioned.frame
        if not isinstance(source := self.dataset.data_source, Table):
            raise UnavailableError("A model that was built from arrays has no data frame.")
        return source.frame.copy(deep=False)

    @property
    def weights(self) -> pd.Series:
        """Each row's sampling weight times its frequency weight, and 0 if the row is not used."""
        if self.partitioned is not None:
            raise UnavailableError("With a Dask data frame, read the weights from its own column.")
        index = self.dataset.selection.design.bind(self.dataset.data_source, strict=False).index
        return pd.Series(self.dataset.rows.row_weights[: len(index)], index, name="weight")

    @cached_property
    def info(self) -> ModelInfo:
        """The names, counts and notes that a summary reports of the model."""
        counts = self.sample.totals.counts
        likelihood = self.likelihood or "censored"
        return ModelInfo.of(self.dataset, self.sample.layout, counts, self.formula, likelihood)

    @cached_property
    @numerics
    def exponentiation(self) -> Exponentiation:
        """Whether the outcome can be a natural logarithm, as `exponentiate` needs."""
        return Exponentiation(objection_to(self.info, self.sample))

    @numerics
    def fit(
        self,
        method: str | None = None,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        *,
        maxiter: int = MAX_ITERATIONS,
        start_params: Any = None,
        fix_rho: Any = None,
        common_rho: bool = False,
        search: str | None = None,
        check: bool = True,
        series: int | None = None,
        progress: bool = True,
        **unknown: Any,
    ) -> HeckmanResults:
        """Estimate the model.

        Parameters
        ----------
        method
            "mle" maximises the likelihood, from the two-step estimate. "twostep" is Heckman's
            estimator for a continuous outcome, and "sequential" for any other. "sequential"
            fits the probits, then the rest by maximum likelihood. "pooled" is for several domains
            that hold every row: it fits the outcome first, and then each domain's selection.

            By default the data choose, and the summary says why: "twostep" for a continuous
            outcome with an excluded variable, and otherwise "mle". Where every row is in a
            domain, it is the truncated likelihood if its check passes, and otherwise "pooled".
            An option that needs the likelihood, such as `fix_rho` or `search`, selects "mle".
        cov_type
            "nonrobust", "opg", "HC0" (or "robust"), "cluster", "survey", "replicate" or
            "bootstrap". The default is "nonrobust", but "HC0" with several domains, sampling
            weights or a reference sample.
        cov_kwds
            For "cluster", `groups`: a column's name, one label per row, or a list of two for
            two-way clusters. For "survey", any of `strata`, `psu` and `fpc`. For "replicate",
            `weights` (the columns), `scale` and perhaps `df`. For "bootstrap", `groups` (to
            resample clusters), `reps` (1000), `seed` (0) and `n_jobs`.
        maxiter
            The most Newton steps in each stage.
        start_params
            Where "mle" starts, laid out as `params`.
        fix_rho
            Holds ρ, or a copula's θ, at a value: one for all domains, or a dict by domain.
        common_rho
            Estimates one ρ for all domains.
        search
            "local" returns the maximum reached from the two-step estimate, and "global" the highest
            of those from any strength of dependence. The default is "local" for normal errors,
            and "global" for a count, an interval, or any option about the errors.
        check
            With the truncated likelihood, False returns a fit that fails its specification
            check, with the verdict on its summary, where True raises `SpecificationError`.
        series
            With "twostep", corrects by this many powers of the inverse Mills ratio (Newey, 2009).
            That assumes no distribution for the outcome. It needs an excluded variable, and
            gives no intercept.
        progress
            Whether a fit or a bootstrap that takes some seconds shows its progress.

        Returns
        -------
        HeckmanResults
            The estimates, with their tests, predictions and effects.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> res.params.round(1)[["sigma", "rho"]].tolist()
        [1.0, 0.5]
        """
        check_keywords("fit", unknown, _FIT_KEYWORDS)
        check_flag("progress", progress)
        check_flag("common_rho", common_rho)
        sample, cov_kwds = self.sample, {} if cov_kwds is None else cov_kwds
        needs_likelihood = {
            "likelihood": self.likelihood is not None,
            "start_params": start_params is not None,
            "fix_rho": fix_rho is not None,
            "common_rho": common_rho,
            "search": search is not None,
            'cov_type="opg"': cov_type == "opg",
        }
        stated = [option for option, is_given in needs_likelihood.items() if is_given]
        if series is not None:
            if self.treatment:
                raise HeckselectError("`series` gives no intercept, so no effect of a treatment.")
            if stated or method not in (None, "twostep"):
                other = listing(stated) or f'method="{method}"'
                raise HeckselectError(f"`series` is a two-step estimator, so it excludes {other}.")
            choice = Choice("twostep")
        elif method is None:
            choice = choose(sample, stated, self._names_an_exclusion)
        else:
            choice = Choice(method)
        if choice.is_default or choice.method == "pooled":
            refuse_domain_effects(self.dataset.selection_in_outcome)
        if choice.method == "pooled":
            warn_of_unseen_outcomes(self.dataset, sample.totals.rows.all)
        family = None if series is None else series_family(sample.family, series)
        options = fit_options(
            sample, choice.method, maxiter, start_params, fix_rho, common_rho, search, check
        )
        if family is not None:
            refuse_unidentified(sample, self.info.intercept, self._names_an_exclusion)
            options = replace(options, method="series")
        if options.method != "pooled" and not sample.truncated:
            refuse_without_contrast(sample.totals, sample.layout, self.dataset)
        cov_type = covariance_type(sample, options.method, cov_type, cov_kwds)
        sample, sampling = self._sampling(cov_type, cov_kwds)
        warn_of_omissions(self.dataset)
        warn_of_entity_dummies(self.dataset.selection.design, sample.totals.counts.all)
        results_type = self.results_type
        if endogenous := endogenous_columns(self.dataset.outcome.design, self.dataset.endogenous):
            options = replace(options, estimator=TwoStage(endogenous))
            results_type = InstrumentedResults

        fitted = sample if family is None else without_intercept(sample, family)
        with Progress(progress and cov_type not in ("bootstrap", "replicate")):
            fit = run_fit(fitted, choice, options, cov_type, sampling, cov_kwds, progress)
        fit = fit if family is None else replace(fit, with_intercept=sample)
        return results_type(self._with_names(regression_names(fitted.layout.names)), fit)

    def _with_names(self, exog_names: list[str]) -> Self:
        """statsmodels labels `params` by the model's names, and a series fit has others."""
        if exog_names == self.exog_names:
            return self
        model = copy(self)
        model.exog_names = exog_names
        return model

    @property
    def _names_an_exclusion(self) -> bool:
        """The columns of arrays may have any names, so only their values can tell."""
        outcome, selection = self.dataset.outcome.design, self.dataset.selection.design
        return self.formula is None or not set(selection.kept_variables) <= set(outcome.variables)

    def _sampling(
        self, cov_type: str, keywords: Mapping[str, Any]
    ) -> tuple[Sample, Sampling | None]:
        if self.partitioned is not None:
            return read_sampling(self.sample, self.partitioned.rows, cov_type, keywords)
        return local_sampling(self.sample, self.dataset, cov_type, keywords)
