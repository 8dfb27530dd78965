"""The results of a model with linear indices."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import pandas as pd
from numpy.typing import ArrayLike

from heckselect.errors import HeckselectError, UnavailableError, check_count, warn
from heckselect.estimation.bootstrap import check_replication
from heckselect.estimation.components import components
from heckselect.estimation.covariance import design_df
from heckselect.estimation.fit import Fit, refit
from heckselect.estimation.options import FitOptions, refuse_resampled_levels
from heckselect.estimation.read_sampling import local_sampling
from heckselect.estimation.smearing import is_smeared, smearing
from heckselect.estimation.survey import ReplicateWeights
from heckselect.estimation.walks import profile_likelihood
from heckselect.numerics.threads import numerics
from heckselect.postestimation.diagnostics import Diagnostics, compare_with_uncorrected, diagnose
from heckselect.postestimation.functions import as_statistics, check_function
from heckselect.postestimation.inference import Parameters, critical_value
from heckselect.postestimation.info import FitInfo, ModelInfo
from heckselect.postestimation.logarithms import Exponentiation
from heckselect.postestimation.prediction import LinearIndices, domain_numbers
from heckselect.postestimation.profile import Profile, profile_rho
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.base import Model
from heckselect.results.by_row import imputations, influence, residuals
from heckselect.results.likelihood import LikelihoodResults
from heckselect.results.replicate import ReplicateResults
from heckselect.results.resampling import bootstrap_function

if TYPE_CHECKING:  # it loads Dask
    from heckselect.partitioned.build import Partitioned


class LinearModel(Model, Protocol):
    """The model of a fit that was made in this process, such as a `Heckman`."""

    partitioned: "Partitioned | None"

    @property
    def data(self) -> Any: ...
    @property
    def weights(self) -> pd.Series: ...

    def fit(self, *args: Any, **options: Any) -> "HeckmanResults": ...


class HeckmanResults(LikelihoodResults):
    """What `fit` returns for a model with linear indices.

    Intervals and tests for ρ are made on atanh ρ, and intervals for σ on log σ.

    Attributes
    ----------
    model
        The model that was fitted. Its `fit` can be called again, with other options.
    """

    model: LinearModel
    _has_rows = True
    _replicate_type: ClassVar[type[ReplicateResults]] = ReplicateResults

    def __init__(self, model: LinearModel, fit: Fit) -> None:
        layout, found, report = fit.sample.layout, fit.estimate, fit.report
        n_free = layout.size if found.unrestricted is None else found.unrestricted.shape[1]
        moves = None
        if (shrinkage := fit.sample.shrinkage()) is not None:
            n_free -= sum(own.size - 1 for own in layout.effects)  # each has one variance
            moves = (report.uncertainty.basis[:, : layout.size] @ shrinkage.moves.T).T
        info = FitInfo(
            method=fit.options.method,
            cov_type=fit.cov_type,
            converged=found.converged,
            iterations=found.iterations,
            n_free=n_free,
            n_clusters=None if fit.sampling is None else fit.sampling.size,
            alerts=report.alerts,
            notes=found.notes,
            reason=fit.choice.reason,
            components=components(fit.sample),
        )
        parameters = Parameters(
            layout,
            report.values,
            report.errors,
            report.uncertainty,
            report.status,
            df=design_df(fit.sampling),
            moves=moves,
        )
        indices = LinearIndices.of(
            model.dataset.outcome.design, model.dataset.selection.design, parameters
        )
        super().__init__(model, info, parameters, indices)
        self._run, self._own_fit, self._partitioned = fit, fit, model.partitioned

    @cached_property
    def _info(self) -> ModelInfo:
        likelihood = "truncated" if self._run.sample.truncated else "censored"
        return replace(self.model.info, likelihood=likelihood, layout=self._parameters.layout)

    @cached_property
    @numerics
    def _inference(self) -> Parameters:
        run, parameters = self._run, self._parameters
        if not run.has_profile_intervals:
            return parameters
        profile = profile_likelihood(run.sample, run.estimate, parameters.errors**2)
        return replace(parameters, profile=profile)

    @cached_property
    @numerics
    def _exponentiation(self) -> Exponentiation:
        plain = self.model.exponentiation
        if plain.objection or not is_smeared(self.method, self._parameters.layout.family):
            return plain
        return replace(plain, smearing=smearing(self._run))

    @property
    def replicates(self) -> pd.DataFrame:
        """The bootstrap's estimates, one row per replicate. A failed one is NaN."""
        if self._run.bootstrap is None:
            raise UnavailableError('There are replicates only after fit(cov_type="bootstrap").')
        return pd.DataFrame(
            self._run.bootstrap.replicates, columns=list(self._parameters.names), copy=True
        )

    @numerics
    def profile_rho(self, values: ArrayLike | None = None, domain: Hashable = None) -> Profile:
        """Refit with ρ held at one value after another.

        After `fit("twostep")` or `fit("sequential")` the probits stay as they are. After `fit()`
        with no method named, the profile is that of the full likelihood.

        Parameters
        ----------
        values
            The values of ρ, inside (−1, 1). By default 41 of them, from −0.99 to 0.99. For a copula
            they are values of its `theta`.
        domain
            The domain whose ρ is held. By default all are held together.

        Returns
        -------
        Profile
            The likelihood and the parameters at each value.
        """
        run = self._with_distribution("profile_rho")
        if run.estimate.freedom is not None:
            warn(
                "The profile is that of the plain likelihood. Unlike the fit, it does not allow "
                "for the many outcome regressors, so its sigma is too small and its rho is biased."
            )
        if run.choice.is_default and self.method == "twostep":
            run = refit(run, FitOptions())
        return profile_rho(
            run, values, self._correlations_of(domain), partial(type(self), self.model)
        )

    def _correlations_of(self, domain: Hashable) -> list[int]:
        return domain_numbers(self._parameters.layout, domain)

    @numerics
    def influence(self) -> pd.DataFrame:
        """Each row's influence: about how much each estimate would fall without that row.

        The cross-product of this table is the "HC0" covariance, if rows are not repeated.

        Returns
        -------
        DataFrame
            One row for each of the data's, and one column for each parameter. A row that the fit
            does not use has zeros. A reference sample's rows follow the data's.
        """
        self._require_convergence()
        return influence(self._run, self.model.dataset, self._partitioned)

    @with_shared_text
    def bootstrap(
        self,
        function: Callable[[Any], Any],
        reps: int | None = None,
        seed: int | None = None,
        *,
        groups: Any = None,
        alpha: float = 0.05,
        n_jobs: int | None = None,
        progress: bool = True,
        return_replicates: bool = False,
    ) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """The bootstrap of any statistic that can be computed from a result.

        It resamples as the fit's covariance does: rows, clusters, or PSUs within strata. Under
        `cov_type="replicate"` it takes those replicates.

        Parameters
        ----------
        function
            It takes a result, and returns a number, a list, dict or Series of them, or a table
            with an `estimate` column. A replicate has `params`, predictions, averages and effects,
            but no standard errors. Its rows are `model.data`, with the weights `model.weights`.
        reps, seed
            The number of replicates, 1000 by default, and their seed, 0 by default.
        groups
            Clusters to resample in place of the fit's: a column's name, or one label per row.
        {alpha}
        n_jobs
            The number of processes. By default all cores, if the work takes some seconds.
        progress
            Whether a long run shows its progress.
        return_replicates
            Also returns a table of the replicates, in which a failed one is NaN.

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`. Intervals
            are the replicates' percentiles, or t intervals for a survey.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(2000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit()
        >>> table = res.bootstrap(lambda r: {"median": r.predict().median()}, reps=50)
        >>> table["estimate"].round(1).to_dict()
        {'median': 0.4}
        """
        check_function(function, "bootstrap", "lambda r: r.predict().median()")
        critical_value(alpha)
        self._require_convergence()
        fit = self._with_clusters(groups)
        refuse_resampled_levels(fit.sample)
        if isinstance(fit.sampling, ReplicateWeights):
            if reps is not None or seed is not None:
                raise HeckselectError(
                    "Replicate weights are the replicates: omit `reps` and `seed`."
                )
            reps = len(fit.sampling.scales)
        reps, seed = 1000 if reps is None else reps, 0 if seed is None else seed
        check_replication(reps, seed, n_jobs)
        table, replicates = bootstrap_function(
            fit,
            as_statistics(function(self), "bootstrap"),
            partial(self._replicate_type, self, fit),
            function,
            reps=reps,
            seed=seed,
            n_jobs=n_jobs,
            alpha=alpha,
            progress=progress,
        )
        return (table, replicates) if return_replicates else table

    @numerics
    def impute(self, m: int = 20, seed: int = 0) -> list[pd.DataFrame]:
        """Copies of the data in which each unselected row has an outcome drawn from the model.

        Each copy draws its own parameters first, so that `heckselect.pool` gives valid errors.
        An analysis of them should use only variables that are in the outcome equation.

        Parameters
        ----------
        m
            The number of copies.
        seed
            The same seed gives the same copies.

        Returns
        -------
        list of DataFrame
            For the outcome `np.log(wage)`, it is `wage` that is filled in. A model that was built
            from arrays gives frames with the outcome alone.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(2000)
        >>> completed = hs.heckman(drawn.formula, drawn.data).fit().impute(5, seed=0)
        >>> len(completed), int(completed[0]["y"].isna().sum())
        (5, 0)
        """
        check_count("m", m, least=1)
        check_count("seed", seed, least=0)
        self._require_convergence()
        dataset, partitioned = self.model.dataset, self._partitioned
        fit = self._with_distribution("impute")
        return imputations(fit, self._inference, self._indices, dataset, partitioned, m, seed)

    @numerics
    def quantile_residuals(
        self, domain: Hashable = None, seed: int = 0
    ) -> pd.Series | pd.DataFrame:
        """Each outcome's normal score in its fitted distribution, given that the row is selected.

        They are standard normal if the model is right, and `plots.qq` draws them. A discrete
        outcome has a range of scores, and gets one of them at random.

        Parameters
        ----------
        domain
            A domain's name. Without one, a model with several has a column for each.
        seed
            For the draws of a discrete outcome.

        Returns
        -------
        Series or DataFrame
            On the index of the data, with NaN outside the domain.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit()
        >>> round(float(res.quantile_residuals().std()), 1)
        1.0
        """
        check_count("seed", seed, least=0)
        self._require_convergence()
        fit = self._with_distribution("quantile_residuals")
        domains = domain_numbers(self._parameters.layout, domain)
        return residuals(fit, self._parameters, self._dataset, domains, seed)

    def _with_clusters(self, groups: Any) -> Fit:
        """The fit, with these clusters in place of its own if any are given."""
        fit, dataset = self._run, self._dataset
        if groups is None:
            return fit
        sample, sampling = local_sampling(fit.sample, dataset, "cluster", {"groups": groups})
        return replace(fit, sample=sample, sampling=sampling)

    def _with_distribution(self, method: str) -> Fit:
        if self._run.options.estimator is not None:
            model = "endogenous regressors" if self._panel is None else "a panel"
            raise HeckselectError(
                f"{method}() needs the distribution of each row's outcome by itself, so it cannot "
                f"be used with {model}."
            )
        if not self._run.sample.family.has_distribution:
            raise HeckselectError(
                f"{method}() needs the outcome's distribution, and `series` assumes none."
            )
        return self._run

    @numerics
    def diagnostics(self) -> Diagnostics:
        """Tests of selection and normality, the strength of identification, the plain fit.

        Returns
        -------
        Diagnostics
            It prints as one table, and holds three data frames.
        """
        self._require_convergence()
        selection = self._indices.selection_design
        return diagnose(
            self._info,
            self._fit_info,
            self._parameters,
            self._run,
            selection,
            self._tests,
        )

    @numerics
    def compare_uncorrected(self) -> pd.DataFrame:
        """The outcome equation beside the fit that ignores selection.

        Returns
        -------
        DataFrame
            The `corrected` and `uncorrected` coefficients, each with its standard error.
        """
        return compare_with_uncorrected(self._parameters, self._run)
