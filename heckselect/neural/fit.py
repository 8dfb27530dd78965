"""A neural fit from start to end: folds, training, the held-out refit, and the results."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from heckselect.data.dataset import EQUATIONS, ByEquation
from heckselect.design.layout import Layout
from heckselect.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    HeckselectError,
    count,
    listing,
    warn,
)
from heckselect.estimation.estimate import ancillary_at
from heckselect.neural.devices import find_device
from heckselect.neural.folds import assign_folds
from heckselect.neural.identification import unidentified, weakly_identified
from heckselect.neural.indices import FittedIndex, NeuralIndices
from heckselect.neural.options import Settings
from heckselect.neural.refit import Refit, Refitted
from heckselect.neural.results import NeuralResults
from heckselect.neural.stages import Stages
from heckselect.neural.training import Trained, pass_size
from heckselect.numerics.types import Booleans, Floats, Integers
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import FitInfo, LikelihoodStatistics

if TYPE_CHECKING:
    from heckselect.neural.model import NeuralHeckman


def fit_networks(
    model: "NeuralHeckman",
    method: str,
    cov_type: str,
    clusters: Integers | None,
    settings: Settings,
) -> NeuralResults:
    device, rng = find_device(settings.device), np.random.default_rng(settings.seed)
    folds = assign_folds(model.dataset.rows, settings.folds, clusters, rng)
    # The caller's random streams are left as they were.
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.enable_grad():
        torch.manual_seed(settings.seed)
        stages = Stages(model, folds, settings, device)
        trained = {stage.name: stages.trainer(stage).train() for stage in stages.of(method)}
        layers = ByEquation(*map(stages.last_layer, stages.networks, stages.sources))
        free = torch.cat([values.flatten() for values in stages.errors.parameters()]).double()
        refit = Refit(
            model.dataset, model.sample, layers, folds, stages.y, free.numpy(force=True), method
        )
        parameters, refitted, alerts = _infer(model, stages, refit, cov_type, clusters, rng)

    heads = _trained_heads(stages, refit) if refitted is None else refitted.heads
    sizes = [pass_size([network], settings) for network in stages.networks]
    f, g = map(FittedIndex.of, EQUATIONS, stages.scalings, stages.networks, heads, sizes)
    # With no hidden layers the refit finishes whatever the training left undone.
    is_exact = refit.is_linear and refitted is not None
    unfinished = [name for name, run in trained.items() if not (run.has_stopped or is_exact)]
    for alert in alerts:
        warn(alert, BoundaryWarning)
    if unfinished:
        alerts.insert(0, _unfinished_alert(unfinished, settings))
        warn(alerts[0], ConvergenceWarning)
    fit = FitInfo(
        method,
        "none" if refitted is None else cov_type,
        not unfinished,
        sum(len(run.epochs) for run in trained.values()),
        n_free=parameters.layout.size,
        n_clusters=None if refitted is None else refitted.n_clusters,
        alerts=tuple(alerts),
        notes=(*weakly_identified(parameters), _origin_note(refit, refitted, settings)),
    )
    findings = LikelihoodStatistics(
        math.nan if refitted is None else refitted.llf, math.nan, math.nan
    )
    history = _history(parameters.layout, trained, stages.spread)
    indices = NeuralIndices(f, g, model.shares_inputs)
    return NeuralResults(model, fit, parameters, indices, findings, history)


def _infer(
    model: "NeuralHeckman",
    stages: Stages,
    refit: Refit,
    cov_type: str,
    clusters: Integers | None,
    rng: np.random.Generator,
) -> tuple[Parameters, Refitted | None, list[str]]:
    """σ and ρ from the refit or, where there is none, as they were trained."""
    layout, rows = model.info.layout, model.dataset.rows
    values = ancillary_at(layout, refit.ancillary).values
    values[layout.shared] *= stages.spread
    values[layout.size :] *= stages.spread
    g = refit.layers.selection.by_row(refit.layers.selection.heads, refit.scored_by)
    lacking, alerts = unidentified(g, rows, refit.scored_by >= 0, model.info, not refit.is_linear)
    if cov_type != "none":
        held = np.where(lacking[:, None], layout.split(values).rho, np.nan)
        try:
            refitted = refit.fit(held if lacking.any() else None, clusters, rng)
        except HeckselectError as error:
            alerts.append(f"No standard errors: the estimates are those of the training. {error}")
        else:
            parameters = _parameters(layout, refitted, lacking)
            return parameters, refitted, alerts + _irregular_alerts(parameters, refitted)
    status = dict.fromkeys(range(len(values)), "undetermined")
    unknown = np.full((len(values), len(values)), np.nan)
    return Parameters.of_reported(layout, values, unknown, status), None, alerts


def _parameters(layout: Layout, refitted: Refitted, lacking: Booleans) -> Parameters:
    found = refitted.ancillary
    positions = layout.positions.rho[lacking].ravel().tolist()
    if layout.derived_names:
        positions += (layout.size + lacking.nonzero()[0]).tolist()
    covariance = found.covariance
    covariance[positions] = covariance[:, positions] = np.nan
    status = found.status | dict.fromkeys(positions, "undetermined")
    return Parameters.of_reported(layout, found.values, covariance, status)


def _irregular_alerts(parameters: Parameters, refitted: Refitted) -> list[str]:
    causes = {
        "boundary": "Boundary solution: the held-out likelihood rises all the way to the bound of",
        "undetermined": "The held-out likelihood is flat in",
    }
    status, alerts = refitted.ancillary.status, []
    for label, cause in causes.items():
        if names := [n for i, n in enumerate(parameters.layout.names) if status.get(i) == label]:
            alerts.append(
                f"{cause} {listing(names)}, so it has no standard error, and the others are too "
                "small. The model may be wrong or weakly identified."
            )
    return alerts


def _unfinished_alert(stages: list[str], settings: Settings) -> str:
    return (
        f"The held-out {' and '.join(stages)} loss had not stopped falling after "
        f"{count(settings.epochs, 'epoch')}, so the networks may be underfitted. Raise `epochs`."
    )


def _origin_note(refit: Refit, refitted: Refitted | None, settings: Settings) -> str:
    if refitted is None:
        return "f and g are networks. The estimates come from their training rows."
    if refit.is_linear:
        return "f and g have no hidden layers, so the estimates are the linear model's."
    crossed = f", cross-fitted over {settings.folds} folds" if settings.folds > 1 else ""
    return (
        "f and g are networks. The estimates and the log-likelihood come from "
        f"{count(refitted.n_rows, 'held-out row')}{crossed}. The errors allow for the bias "
        "that imperfect networks leave."
    )


def _trained_heads(stages: Stages, refit: Refit) -> ByEquation[Floats]:
    heads = refit.layers.outcome.heads * stages.spread
    heads[:, :, 0] += stages.center
    return ByEquation(heads, refit.layers.selection.heads)


def _history(layout: Layout, trained: dict[str, Trained], spread: float) -> pd.DataFrame:
    records = []
    for stage, run in trained.items():
        for i, (train_loss, validation_loss, shared, rho) in enumerate(run.epochs):
            values = np.full(layout.size, np.nan)
            if shared is not None and rho is not None:
                values[layout.shared] = layout.family.reported_shared(shared.numpy())[0] * spread
                values[layout.rho] = rho.numpy().ravel()
            records.append((stage, i + 1, train_loss, validation_loss, i == run.best, *values))
    columns = ["stage", "epoch", "train_loss", "validation_loss", "is_best", *layout.names]
    return pd.DataFrame(records, columns=columns)
