"""What every fitted model offers, whatever its indices are: a summary, predictions and a file."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from heckselect.data.arrays import ArrayDesign
from heckselect.data.dataset import Dataset, Design
from heckselect.data.table import Table, is_dask
from heckselect.errors import HeckselectError, UnavailableError, check_flag, check_keywords, listing
from heckselect.formula.panel import Panel
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Floats
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import FitInfo, LikelihoodStatistics, ModelInfo
from heckselect.postestimation.intervals import map_rows
from heckselect.postestimation.logarithms import Exponentiation
from heckselect.postestimation.prediction import Indices, Target, domain_numbers, predict
from heckselect.postestimation.render import Summary
from heckselect.postestimation.shared_text import with_shared_text
from heckselect.results.estimates import Estimates
from heckselect.results.summary import summarize
from heckselect.results.tables.other_libraries import TableProtocols
from heckselect.results.tidy import tidy
from heckselect.storage.file import write
from heckselect.storage.record import Record
from heckselect.storage.schema import NeuralState

if TYPE_CHECKING:  # it loads Dask
    from heckselect.partitioned.build import Partitioned


class Model(Protocol):
    """What any result's `model` has. `info` and `exponentiation` take a pass over the rows."""

    @property
    def formula(self) -> str | None: ...
    @property
    def endog_names(self) -> str: ...
    @property
    def exog_names(self) -> list[str]: ...
    @property
    def dataset(self) -> Dataset: ...
    @property
    def info(self) -> ModelInfo: ...
    @property
    def exponentiation(self) -> Exponentiation: ...


class SelectionResults(Estimates, TableProtocols):
    """A fitted selection model, with the vocabulary of statsmodels.

    Intervals and tests for ρ are made on atanh ρ, and intervals for σ on log σ.
    """

    _partitioned: "Partitioned | None" = None  # the rows, where they are in Dask
    _panel: Panel | None = None

    def __init__(
        self, model: Model, fit: FitInfo, parameters: Parameters, indices: Indices
    ) -> None:
        self.model = model
        self._fit_info, self._parameters, self._indices = fit, parameters, indices

    @property
    def _info(self) -> ModelInfo:
        return self.model.info

    @property
    def _dataset(self) -> Dataset:
        if self._partitioned is not None:
            raise HeckselectError(
                "This needs rows in memory, and the model's are in Dask. Pass a pandas data frame "
                "as `data` where the method takes one, such as data.sample(frac=0.01).compute()."
            )
        return self.model.dataset

    @abstractmethod
    def _record(self) -> Record:
        """What a file holds of this result."""

    @property
    def _exponentiation(self) -> Exponentiation:
        """As for an estimator that assumes normal errors."""
        return self.model.exponentiation

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._info.endog_names} by {self.method}; see .summary()>"

    @with_shared_text
    def summary(
        self, alpha: float = 0.05, *, all_levels: bool = False, **unknown: object
    ) -> Summary:
        """The fit as a table.

        After "mle", the first call also refits, for the likelihood-ratio test and to look for
        other maxima.

        Parameters
        ----------
        {alpha}
        {all_levels}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.
        """
        check_keywords("summary", unknown, ("alpha", "all_levels"))
        check_flag("all_levels", all_levels)
        model, fit = self._info, self._fit_info
        return summarize(model, fit, self._inference, self._statistics, alpha, all_levels)

    @numerics
    @with_shared_text
    def predict(
        self,
        data: Any = None,
        which: str = "population",
        domain: Hashable = None,
        *,
        exponentiate: bool = False,
        **unknown: object,
    ) -> pd.Series | pd.DataFrame:
        """Predict for each row of `data`.

        A row gets NaN if it has a missing value, or needs the coefficient of an omitted column.

        Parameters
        ----------
        {new_data}
        {prediction}

        Returns
        -------
        Series or DataFrame
            On the index of `data`, with a column for each domain and class if there are several.

        Examples
        --------
        >>> import heckselect as hs
        >>> drawn = hs.simulate.domains(20_000)
        >>> res = hs.heckman(drawn.formula, drawn.data).fit("mle")
        >>> round(float(res.predict({"x1": 0, "x2": 0})[0]), 1)
        0.5
        """
        check_keywords("predict", unknown, ("data", "which", "domain", "exponentiate"))
        target = self._target(which, domain, exponentiate)
        target.require_level()
        evaluate, data = self._predictor(target, strict=data is not None), self._given(data)
        if data is None and self._partitioned is not None:
            data = self._partitioned.frame
        return map_rows(data, evaluate) if is_dask(data) else evaluate(self._data(data, target))

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The population prediction for every row of the estimation data."""
        return self.predict()

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The outcome, or its class indicators, less `fittedvalues`. NaN unless selected."""
        layout = self._parameters.layout
        Target(layout, "population", [0]).require_level()
        if layout.family.n_response_columns > 1:
            raise UnavailableError("An interval has no residual. Use quantile_residuals().")
        if (partitioned := self._partitioned) is not None:
            fitted = self._predictor(Target(layout, "population", [0]), strict=False)
            observed = partitioned.recipe.outcome_by_row
            return map_rows(
                partitioned.frame, lambda part: _residuals(observed(part), fitted(part))
            )
        dataset = self._dataset
        y, fitted = np.full(len(dataset.rows.selected), np.nan), self.fittedvalues
        y[dataset.rows.selected] = layout.family.encode(dataset.response, dataset.outcome_name)[1]
        return _residuals(y[: len(fitted)], fitted)

    def selection_overlap(self, domain: Hashable = None) -> pd.DataFrame:
        """How likely each row was to be selected, beside whether it was.

        Parameters
        ----------
        domain
            A domain's name, where there are several.

        Returns
        -------
        DataFrame
            For each row used, its `probability`, whether it is a `member`, and its `weight`.
        """
        if domain is None and len(self.domains) > 1:
            raise HeckselectError(f"Choose a `domain`: {listing(self.domains)}.")
        rows, (k,) = self._dataset.rows, domain_numbers(self._parameters.layout, domain)
        member = np.zeros(len(rows.used), dtype=bool)
        member[rows.members[k]] = True
        target = self._target("selection", domain, False)
        probability = self._predictor(target, strict=False)(self._dataset.source)
        if self._dataset.reference is not None:  # other domains' members are no contrast
            rows = rows.among(member | ~rows.selected)
        return probability.to_frame("probability").assign(member=member, weight=rows.row_weights)[
            rows.used
        ]

    def _only_linear(self, *_: Any, **__: Any) -> Any:
        """Not available for networks: it raises `HeckselectError`."""
        raise HeckselectError(
            "This rests on the covariance of linear indices, which a network does not have. "
            "See average() and get_margeff() for means and effects, and summary() for rho."
        )

    get_prediction = profile_rho = diagnostics = compare_uncorrected = _only_linear

    @with_shared_text
    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The estimates as one long table.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        DataFrame
            One row per parameter and λ, with its equation, domain, level and term in columns.
        """
        return tidy(self._inference, alpha)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result to a file that `heckselect.load` reads. It holds no row of data.

        After "mle", call `summary()` first if the loaded summary should have the likelihood-ratio
        test and the search for other maxima. `save` does not run them.

        Parameters
        ----------
        path
            The file. An older one is replaced only once the new one is whole.
        """
        write(self._record(), path)

    def _record_with(
        self,
        statistics: LikelihoodStatistics,
        designs: Sequence[Design | None],
        neural: NeuralState | None = None,
    ) -> Record:
        return Record(
            model=self._info,
            fit=self._fit_info,
            parameters=self._inference,
            statistics=statistics,
            exponentiation=self._exponentiation,
            designs=designs,
            neural=neural,
        )

    def _predictor(self, target: Target, *, strict: bool) -> Callable[[Any], Any]:
        """A function of the data that holds no rows, so that Dask can send it."""
        return partial(predict, target, self._indices, self._parameters.values, strict=strict)

    def _target(self, which: str, domain: Hashable, exponentiate: bool) -> Target:
        target = Target.of(self._parameters.layout, which, domain, exponentiate)
        if not exponentiate:
            return target
        self._exponentiation.refuse_if_meaningless(self._info.endog_names)
        return replace(target, smearing=self._exponentiation.smearing)

    def _given(self, data: Any) -> Any:
        """The caller's `data`, with each entity's means where the model has them."""
        if data is None or self._panel is None or not self._panel.averaged:
            return data
        if not is_dask(data):
            return self._panel.for_prediction(Table(data), self.nobs)
        from heckselect.partitioned.panel import with_entity_means_in_order

        if set(self._panel.means) <= set(data.columns):
            return data
        self._panel.warn_of_new_means("is in Dask and lacks the means")
        return with_entity_means_in_order(data, self._panel)

    def _data(self, data: Any, target: Target) -> Any:
        """`data` in the form that both designs read."""
        if data is None:
            return self._dataset.data_source
        if self.model.formula is not None:
            return Table(data)
        needs_both = target.uses_outcome and target.uses_selection
        design = self._indices.designs[0]
        reads_features = isinstance(design, ArrayDesign) and design.features
        if needs_both and isinstance(data, np.ndarray | list) and not reads_features:
            raise HeckselectError(f'which="{target.name}" needs the pair (exog, exog_select).')
        return data


def _residuals(y: Floats, fitted: pd.Series | pd.DataFrame) -> pd.Series | pd.DataFrame:
    if isinstance(fitted, pd.Series):
        return (y - fitted).rename("resid")
    return np.where(np.isnan(y[:, None]), np.nan, y[:, None] == np.arange(fitted.shape[1])) - fitted
