"""The models with linear indices."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, ClassVar, Self

from heckselect.blocks import numerics
from heckselect.data.arrays import dataset_from_arrays
from heckselect.data.clusters import cluster_codes
from heckselect.data.collinearity import omitting_collinear, warn_of_omissions
from heckselect.data.dataset import Dataset, refuse_domain_effects
from heckselect.data.rows import RowOptions
from heckselect.data.table import is_dask
from heckselect.errors import (
    HeckselectError,
    check_choice,
    check_flag,
    check_keywords,
)
from heckselect.estimation.choice import Choice, choose
from heckselect.estimation.covariance import Clusters
from heckselect.estimation.fit import run_fit
from heckselect.estimation.options import covariance_type, fit_options
from heckselect.formula.build import caller_scope, dataset_from_formula
from heckselect.numerics.newton import MAX_ITERATIONS
from heckselect.outcomes.base import Outcome
from heckselect.outcomes.binary import Binary
from heckselect.outcomes.continuous import Continuous
from heckselect.outcomes.multinomial import Multinomial
from heckselect.outcomes.ordered import Ordered
from heckselect.progress import Progress
from heckselect.results.info import ModelInfo
from heckselect.results.linear import HeckmanResults
from heckselect.results.logarithms import Exponentiation, objection_to
from heckselect.sample import Sample, build_sample, refuse_without_contrast

_MODEL_KEYWORDS = ("weights", "freq_weights", "missing", "likelihood")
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
    "progress",
)


class SelectionModel:
    """A selection model with linear indices, from arrays or from a formula.

    Parameters
    ----------
    endog, exog
        The outcome and its regressors, for all rows. Values on unselected rows are ignored.
        No constant is added.
    selection
        A 0/1 indicator, a domain label per row, one indicator column per domain, or None to
        select the rows that have an outcome.
    exog_select
        The regressors of the selection equation.
    weights, freq_weights
        Sampling weights, and counts of repeated rows: one value per row or, with a formula,
        a column's name.
    missing
        "drop" leaves incomplete rows out and counts them. "raise" refuses them.
    likelihood
        "censored" uses the unselected rows. "truncated" conditions on selection. If one is
        stated, `fit()` maximises it.
    """

    outcome_type: ClassVar[type[Outcome]]
    partitioned: Any = None  # the Dask data frame, where `data` is one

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
        **unknown: Any,
    ) -> None:
        self._check_keywords(likelihood, unknown)
        options = RowOptions(weights, freq_weights, missing)
        self._load(
            dataset_from_arrays(endog, exog, selection, exog_select, options), None, likelihood
        )

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        missing: str = "drop",
        likelihood: str | None = None,
        **unknown: Any,
    ) -> Self:
        """Build the model from `"y ~ x1 + x2 | selected ~ x2 + z"` and a data frame.

        The left of the selection equation is a 0/1 indicator, a column of domain labels,
        `s1 + s2` for one indicator per domain, or nothing for the rows that have an outcome.
        The keywords are those of the class. `data` may be a pandas, Polars or Dask data frame.

        Examples
        --------
        >>> import heckselect as hs
        >>> data = hs.simulate.domains(20_000, n_domains=2, rho=[0.6, -0.3]).data
        >>> res = hs.heckman("y ~ x1 + x2 | s1 + s2 ~ x1 + x2 + z1", data).fit()
        >>> res.params.filter(like="rho").round(1).to_dict()
        {'rho[s1]': 0.6, 'rho[s2]': -0.3}
        """
        cls._check_keywords(likelihood, unknown)
        options = RowOptions(weights, freq_weights, missing)
        model, scope = cls.__new__(cls), caller_scope()
        if not is_dask(data):
            thresholds = cls.outcome_type.has_thresholds
            model._load(
                dataset_from_formula(formula, data, scope, options, thresholds=thresholds),
                formula,
                likelihood,
            )
            return model
        if likelihood == "truncated":
            raise HeckselectError(
                'likelihood="truncated" needs a pandas data frame, not a Dask one.'
            )
        from heckselect.partitioned.build import build_partitioned

        with Progress(True):
            parts = build_partitioned(formula, data, scope, options, cls.outcome_type)
        model.dataset, model.sample, model.partitioned = parts
        model.formula, model.likelihood = formula, likelihood
        return model

    @classmethod
    def _check_keywords(cls, likelihood: str | None, unknown: Mapping[str, Any]) -> None:
        check_keywords(cls.__name__, unknown, _MODEL_KEYWORDS)
        if likelihood is not None:
            check_choice("likelihood", likelihood, ("censored", "truncated"))
        if likelihood == "truncated" and not cls.outcome_type.is_linear:
            raise HeckselectError('likelihood="truncated" needs a continuous outcome.')

    def _load(self, dataset: Dataset, formula: str | None, likelihood: str | None) -> None:
        self.formula, self.likelihood = formula, likelihood
        build = partial(
            build_sample, outcome_type=self.outcome_type, truncated=likelihood == "truncated"
        )
        self.dataset, self.sample = omitting_collinear(dataset, build)

    @property
    def endog_names(self) -> str:
        return self.dataset.outcome_name

    @property
    def exog_names(self) -> list[str]:
        """One name per parameter."""
        return list(self.sample.layout.names)

    @cached_property
    def info(self) -> ModelInfo:
        counts = self.sample.totals.counts
        likelihood = self.likelihood or "censored"
        return ModelInfo.of(self.dataset, self.sample.layout, counts, self.formula, likelihood)

    @cached_property
    @numerics
    def exponentiation(self) -> Exponentiation:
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
            "nonrobust", "opg", "HC0" (or "robust"), "cluster" or "bootstrap". The default is
            "nonrobust", but "HC0" with several domains or sampling weights.
        cov_kwds
            For "cluster", `groups`: a column's name, or one label per row. For "bootstrap",
            `groups` (to resample clusters), `reps` (1000), `seed` (0) and `n_jobs`.
        maxiter
            The most Newton steps in each stage.
        start_params
            Where "mle" starts, laid out as `params`.
        fix_rho
            Holds ρ at a value: one for all domains, or a dict by domain.
        common_rho
            Estimates one ρ for all domains.
        search
            "local", which "mle" does by default, returns the maximum reached from the two-step
            estimate. "global" also starts from strong correlations, and returns the highest.
        check
            With the truncated likelihood, False returns a fit that fails its specification
            check, with the verdict on its summary, where True raises `SpecificationError`.
        progress
            Whether a fit or a bootstrap that takes some seconds shows its progress.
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
        if method is None:
            stated = [option for option, is_given in needs_likelihood.items() if is_given]
            if not stated:
                refuse_domain_effects(self.dataset.selection_in_outcome)
            choice = choose(sample, stated, self._names_an_exclusion)
        else:
            choice = Choice(method)
        options = fit_options(
            sample, choice.method, maxiter, start_params, fix_rho, common_rho, search, check
        )
        if options.method != "pooled" and not sample.truncated:
            refuse_without_contrast(sample.totals, sample.layout, self.dataset)
        cov_type = covariance_type(sample, options.method, cov_type, cov_kwds)
        sample, clusters = self._clustered(cov_kwds.get("groups"))
        warn_of_omissions(self.dataset)

        with Progress(progress and cov_type != "bootstrap"):
            fit = run_fit(sample, choice, options, cov_type, clusters, cov_kwds, progress)
        return HeckmanResults(self, fit)

    @property
    def _names_an_exclusion(self) -> bool:
        """The columns of arrays may have any names, so only their values can tell."""
        outcome, selection = self.dataset.outcome.design, self.dataset.selection.design
        return self.formula is None or not set(selection.kept_variables) <= set(outcome.variables)

    def _clustered(self, groups: Any) -> tuple[Sample, Clusters | None]:
        if groups is None:
            return self.sample, None
        if self.partitioned is not None:
            return self.partitioned.clustered(self.sample, groups)
        return self.sample, Clusters.by_position(*cluster_codes(groups, self.dataset))


class Heckman(SelectionModel):
    """A continuous outcome, y = x'β + σu, seen where z'γ_k + η_k > 0, with corr(u, η_k) = ρ_k."""

    outcome_type = Continuous


class HeckmanProbit(SelectionModel):
    """A binary outcome, y = 1 where x'β + u > 0, under the same selection as `Heckman`."""

    outcome_type = Binary


class HeckmanOrderedProbit(SelectionModel):
    """An ordered outcome: x'β + u falls between two thresholds. There is no intercept."""

    outcome_type = Ordered


class HeckmanMultinomialProbit(SelectionModel):
    """An unordered outcome: the class with the highest x'β_j + u_j. The first class is the base."""

    outcome_type = Multinomial


heckmprobit = HeckmanMultinomialProbit.from_formula
heckman = Heckman.from_formula
heckprobit = HeckmanProbit.from_formula
heckoprobit = HeckmanOrderedProbit.from_formula
