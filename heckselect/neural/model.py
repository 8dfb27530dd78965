"""The model with neural indices. It loads torch only when one is built."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from heckselect.data.arrays import dataset_from_arrays
from heckselect.data.clusters import cluster_codes
from heckselect.data.collinearity import omitting_collinear, warn_of_omissions
from heckselect.data.dataset import OUTCOME, SELECTION, Dataset
from heckselect.data.rows import RowOptions
from heckselect.design.sample import build_sample
from heckselect.design.totals import refuse_without_contrast
from heckselect.errors import HeckselectError, check_choice, check_keywords, import_extra
from heckselect.families.multinomial import MOST_CLASSES_FOR_HESSIAN
from heckselect.families.registry import FAMILIES
from heckselect.formula.build import caller_scope, dataset_from_formula
from heckselect.neural.options import Settings, hidden_sizes, neural_cov_type, neural_method
from heckselect.numerics.threads import numerics
from heckselect.postestimation.info import ModelInfo
from heckselect.postestimation.logarithms import Exponentiation, objection_to

if TYPE_CHECKING:
    from heckselect.neural.results import NeuralResults

_OUTCOMES = {name: kind for name, kind in FAMILIES.items() if not kind.replaces_intercept}
_HIDDEN = (64, 64)
_MODEL_KEYWORDS = ("outcome", "hidden", "extractor", "weights", "freq_weights", "missing")
_FIT_KEYWORDS = ("method", "cov_type", "cov_kwds", *Settings.__annotations__)


def _torch_module(name: str) -> Any:
    return import_extra(f"heckselect.neural.{name}", "neural")


class NeuralHeckman:
    """A selection model in which f and g are networks. g has one head per domain.

    Parameters
    ----------
    endog, selection
        As for `Heckman`. They may also be tensors.
    exog, exog_select
        The inputs of f and of g; without `exog_select`, both read `exog`. Tables are checked
        and standardised. An `extractor` also takes a tensor or a `Dataset`, as it is.
    outcome
        "continuous", "binary" or "multinomial".
    hidden
        The widths of the built-in network's layers. `()` gives linear indices.
    extractor
        Your own `nn.Module` from inputs to features, in place of the built-in network, or a pair
        (outcome, selection) in which None keeps the built-in one. Copies of it are trained.
    weights, freq_weights, missing
        As for `Heckman`.
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        selection: Any,
        exog_select: Any = None,
        *,
        outcome: str = "continuous",
        hidden: Any = _HIDDEN,
        extractor: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        missing: str = "drop",
        **unknown: Any,
    ) -> None:
        self._configure(outcome, hidden, extractor, unknown)
        inputs = _torch_module("inputs")
        self.shares_inputs = exog_select is None
        given = {"exog": exog, "exog_select": exog if exog_select is None else exog_select}
        tables, items = list[Any](), list[Any]()
        for (argument, values), module in zip(given.items(), self.extractors, strict=True):
            if inputs.is_table(values, module is not None):
                items.append(None)
                tables.append(inputs.untensored(values))
            elif module is None:
                raise HeckselectError(
                    f"`{argument}` is not a table, so its network needs an `extractor`: a "
                    "torch.nn.Module that turns a batch of inputs into features."
                )
            else:
                is_repeat = values is exog and items and items[0] is not None
                items.append(items[0] if is_repeat else inputs.as_items(argument, values))
                tables.append(np.ones(len(items[-1])))  # a stand-in, so that the rows are checked
        endog, selection, *weighting = map(
            inputs.untensored, (endog, selection, weights, freq_weights)
        )
        options = RowOptions(weighting[0], weighting[1], missing)
        dataset = dataset_from_arrays(endog, tables[0], selection, tables[1], options)
        source = tuple(t if own is None else own for t, own in zip(tables, items, strict=True))
        self._load(replace(dataset, source=source), None, tuple(items))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        outcome: str = "continuous",
        hidden: Any = _HIDDEN,
        *,
        extractor: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
        missing: str = "drop",
        **unknown: Any,
    ) -> Self:
        """Build the model from `"y ~ x1 + x2 | selected ~ x2 + z"` and a data frame.

        Each network reads its own equation's columns. The keywords are those of the class.
        """
        model = cls.__new__(cls)
        model._configure(outcome, hidden, extractor, unknown)
        model.shares_inputs, options = False, RowOptions(weights, freq_weights, missing)
        dataset = dataset_from_formula(formula, data, caller_scope(), options, thresholds=False)
        for where, regressors in {OUTCOME: dataset.outcome, SELECTION: dataset.selection}.items():
            if "Intercept" not in regressors.design.names:
                raise HeckselectError(
                    f"A network always has an intercept. Remove the `0 +` or `- 1` from {where}."
                )
        model._load(dataset, formula, (None, None))
        return model

    @classmethod
    def from_dataset(cls, dataset: Any, **keywords: Any) -> Self:
        """Build the model from a torch `Dataset` whose items are `(input, y, domain)`.

        `domain` is a label, with None or −1 for an unselected item, or a 0/1 vector. Every item
        is read once for its labels; to avoid that, give them to the class itself as arrays. The
        keywords are those of the class, and `extractor` is needed.
        """
        check_keywords("from_dataset", keywords, _MODEL_KEYWORDS)
        endog, selection = _torch_module("inputs").read_labels(dataset)
        return cls(endog, dataset, selection, **keywords)

    def _configure(self, outcome: str, hidden: Any, extractor: Any, unknown: dict) -> None:
        check_keywords(type(self).__name__, unknown, _MODEL_KEYWORDS)
        check_choice("outcome", outcome, _OUTCOMES)
        self.family_type, self.hidden = _OUTCOMES[outcome], hidden_sizes(hidden)
        self.extractors = _torch_module("networks").extractor_pair(extractor)
        if hidden is not _HIDDEN and None not in self.extractors:
            raise HeckselectError(
                "`hidden` sizes the built-in network, which `extractor` replaces."
            )

    def _load(self, dataset: Dataset, formula: str | None, items: tuple[Any, ...]) -> None:
        self.formula, self.items = formula, items
        dataset.size.as_dense().refuse_beyond_memory()  # a network reads every column
        build = partial(build_sample, family_type=self.family_type, truncated=False)
        independent, self.sample = omitting_collinear(dataset, build)
        # The caller's own module expects every column that it was given.
        self.dataset = independent if self.extractors == (None, None) else dataset
        refuse_without_contrast(self.sample.totals, self.sample.layout, dataset)

    @property
    def endog_names(self) -> str:
        return self.dataset.outcome_name

    @property
    def exog_names(self) -> list[str]:
        """One name per parameter."""
        return self.info.exog_names

    @cached_property
    def info(self) -> ModelInfo:
        layout = replace(self.sample.layout, outcome_columns=(), selection_columns=())
        info = ModelInfo.of(
            self.dataset, layout, self.sample.totals.counts, self.formula, "censored"
        )
        # Items cannot be compared, so separate ones are taken to hold something of their own.
        if self.items[1] is not None and self.items[1] is not self.items[0]:
            return replace(info, excluded=() if self.shares_inputs else ("exog_select",))
        return replace(info, excluded=()) if self.shares_inputs else info

    @cached_property
    @numerics
    def exponentiation(self) -> Exponentiation:
        return Exponentiation(objection_to(self.info, self.sample))

    def fit(
        self,
        method: str = "twostep",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        *,
        folds: int | None = None,
        epochs: int = Settings.epochs,
        patience: int = Settings.patience,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        rho_learning_rate: float = Settings.rho_learning_rate,
        weight_decay: float | None = None,
        seed: int = 0,
        device: Any = "auto",
        workers: int = 0,
        progress: bool | None = None,
        **unknown: Any,
    ) -> "NeuralResults":
        """Train the networks, then estimate σ and ρ on held-out rows.

        Parameters
        ----------
        method
            "twostep" (or "sequential") trains g, then the rest. "mle" trains all at once.
        cov_type, cov_kwds
            "HC0" (the default), "cluster" with `{"groups": ...}`, or "none", which skips the
            held-out refit and reports σ and ρ as trained.
        folds
            Networks to train, each kept from one fold of the rows. With 1, a fifth of the rows
            is held out. The default is 5, or 1 with your own extractor.
        epochs, patience
            A stage stops after `patience` epochs without a gain on the held-out rows. One that
            reaches `epochs` has not converged.
        batch_size
            By default 1/32 of the rows, from 32 to 1,024, or 64 with your own extractor.
        learning_rate, weight_decay
            AdamW's, for the networks. By default 0.01 and 0.1, or 0.001 and 0.01 for your own
            extractor.
        rho_learning_rate
            For σ and the correlations.
        seed
            Decides the folds, the starting weights and the batches.
        device
            "auto" takes CUDA where there is one. Or "cpu", "cuda", "cuda:1".
        workers
            Processes that load a `Dataset`.
        progress
            Whether to show a progress bar. By default, in a terminal.
        """
        check_keywords("fit", unknown, _FIT_KEYWORDS)
        cov_kwds = {} if cov_kwds is None else cov_kwds
        method, cov_type = neural_method(method), neural_cov_type(cov_type, cov_kwds)
        if cov_type != "none" and len(self.sample.family.levels) > MOST_CLASSES_FOR_HESSIAN:
            raise HeckselectError(
                f"Standard errors are available for at most {MOST_CLASSES_FOR_HESSIAN} classes. "
                'Pass cov_type="none".'
            )
        if folds is None:
            folds = 5 if self.extractors == (None, None) else 1
        rates = learning_rate, rho_learning_rate, weight_decay
        settings = Settings(
            folds, epochs, patience, batch_size, *rates, seed, device, workers, progress
        )
        inputs = _torch_module("inputs")
        if workers and not any(isinstance(items, inputs.Dataset) for items in self.items):
            raise HeckselectError("`workers` load a Dataset, and this model has none.")
        groups = inputs.untensored(cov_kwds.get("groups"))
        clusters = None if groups is None else cluster_codes(groups, self.dataset)[0]
        warn_of_omissions(self.dataset)
        return _torch_module("fit").fit_networks(self, method, cov_type, clusters, settings)


heckneural = NeuralHeckman.from_formula
