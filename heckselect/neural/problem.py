"""What a fit estimates, and from which rows: the estimator, once it is chosen and checked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from heckselect.data.dataset import Dataset, refuse_domain_effects, warn_of_unseen_outcomes
from heckselect.design.blocks import selected_rows
from heckselect.design.building import BlockBuilder
from heckselect.design.conditioning import find_basis
from heckselect.design.sample import Sample, build_sample, encode_response, layout_of
from heckselect.errors import check_choice, listing
from heckselect.estimation.choice import Choice, choose
from heckselect.estimation.fit import left_out_of_pool
from heckselect.estimation.options import fit_options
from heckselect.families.base import Family
from heckselect.families.multinomial import MOST_CLASSES_FOR_HESSIAN
from heckselect.numerics.newton import MAX_ITERATIONS
from heckselect.numerics.threads import numerics
from heckselect.numerics.types import Booleans, Floats, Integers

if TYPE_CHECKING:
    from heckselect.neural.model import NeuralHeckman


@dataclass(frozen=True)
class Standardised:
    """The outcome on every row, in the units that the networks learn. 0 where it is unseen."""

    y: Floats
    center: float = 0.0
    spread: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Problem:
    dataset: Dataset
    sample: Sample
    method: str
    reason: str  # why, where the caller named no method
    fixed_rho: Floats | None  # (domains, indices), NaN where free
    clusters: Integers | None
    alerts: tuple[str, ...]

    @cached_property
    def outcome(self) -> Standardised:
        dataset, family = self.dataset, self.sample.family
        _, seen = family.encode(dataset.response, dataset.outcome_name)
        center, spread = (seen.mean(), seen.std()) if family.index_is_mean else (0.0, 1.0)
        y = np.zeros(len(dataset.rows.used))
        y[dataset.rows.selected] = (seen - center) / spread
        return Standardised(y, float(center), float(spread))


@numerics
def neural_sample(dataset: Dataset, family_type: type[Family]) -> Sample:
    """The linear model's sample, which checks the columns and counts the rows.

    With very many classes there is no refit, so the limits on its size do not apply.
    """
    family, y = encode_response(dataset, family_type)
    if len(family.levels) <= MOST_CLASSES_FOR_HESSIAN:
        return build_sample(dataset, family_type, truncated=False)
    layout = layout_of(dataset, family)
    raw, grams, totals = BlockBuilder(dataset, layout, y).raw_with_grams()
    basis = find_basis(raw, grams, totals.weights, layout, dataset.outcome_name)
    return Sample(
        layout,
        raw.apply(basis.condition),
        basis,
        totals,
        has_sampling_weights=dataset.rows.weights is not None,
        truncated=False,
        reference_ratio=None if dataset.reference is None else dataset.reference.ratio,
    )


def problem_of(
    model: "NeuralHeckman", method: str | None, fix_rho: object, clusters: Integers | None
) -> Problem:
    dataset, sample, alerts = model.dataset, model.sample, tuple[str, ...]()
    choice = Choice(method) if method is not None else _default(model, fix_rho is not None)
    check_choice("method", choice.method, ("mle", "twostep", "sequential", "pooled"))
    options = fit_options(sample, choice.method, MAX_ITERATIONS, None, fix_rho, False, None, True)
    if choice.is_default or options.method == "pooled":
        refuse_domain_effects(dataset.selection_in_outcome)
    if options.method == "pooled":
        warn_of_unseen_outcomes(dataset, sample.totals.rows.all)
        if sample.totals.rows.selected < sample.totals.rows.all:
            alerts = (left_out_of_pool(sample),)
            dataset = restricted(dataset, dataset.rows.selected)
            sample = sample.with_blocks(sample.blocks.apply(selected_rows))
    if clusters is not None and model.hidden:
        alerts += _cluster_dummies(dataset, clusters)
    return Problem(
        dataset=dataset,
        sample=sample,
        method=options.method,
        reason=choice.reason,
        fixed_rho=options.fixed_rho,
        clusters=clusters,
        alerts=alerts,
    )


def _cluster_dummies(dataset: Dataset, clusters: Integers) -> tuple[str, ...]:
    """A cluster is held out whole, so the network that predicts it has never seen its dummy."""
    for regressors in (dataset.outcome, dataset.selection):
        names = np.array(regressors.design.names)
        lowest, highest = np.full(len(names), np.inf), np.full(len(names), -np.inf)
        for positions, columns in regressors.chunks():
            codes = np.where(columns != 0, clusters[positions], np.nan)
            lowest = np.fmin(lowest, np.fmin.reduce(codes, axis=1))
            highest = np.fmax(highest, np.fmax.reduce(codes, axis=1))
        if 2 * len(lone := names[lowest == highest]) > len(np.unique(clusters[regressors.valid])):
            return (
                f"{listing(lone.tolist(), 3)} each lie within one cluster. A network is judged on "
                "clusters that it has not seen, so sigma, rho and these effects are biased. Leave "
                "the dummies out, or cluster by a smaller unit.",
            )
    return ()


def _default(model: "NeuralHeckman", fixes_rho: bool) -> Choice:
    """As for the linear model, but a network can mimic the Mills ratio of its own inputs."""
    linear = choose(model.sample, ["fix_rho"] if fixes_rho else [], bool(model.info.excluded))
    if not linear.is_default or "twostep" not in model.sample.family.estimators:
        return linear
    if linear.method == "pooled" or not linear.rests_on_normality:
        return linear
    if model.info.excluded and any(items is not None for items in model.items):
        # The sample has no columns for a tensor or a Dataset.
        return replace(linear, method="twostep", reason="the selection has inputs of its own.")
    reason = "the two-step needs an excluded variable, and there is none."
    return replace(linear, method="mle", reason=reason)


def restricted(dataset: Dataset, kept: Booleans) -> Dataset:
    """The same rows in the same places, of which only those kept are used."""
    response = dataset.response[kept[dataset.rows.selected]]
    return replace(dataset, response=response, rows=dataset.rows.among(kept))
