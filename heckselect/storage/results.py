"""A result as plain values, and the result that is rebuilt from them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from heckselect.design.layout import Layout
from heckselect.errors import HeckselectError, import_extra, warn
from heckselect.estimation.chi_squared import ChiSquared
from heckselect.estimation.ridge import ProfileLikelihood, Ridge
from heckselect.estimation.smearing import SMEARED_METHODS, Smearing
from heckselect.estimation.uncertainty import Uncertainty
from heckselect.families.registry import FAMILIES
from heckselect.formula.variables import Variable
from heckselect.numerics.threads import numerics
from heckselect.postestimation.inference import Parameters
from heckselect.postestimation.info import Findings, FitInfo, ModelInfo
from heckselect.postestimation.logarithms import Exponentiation, objection_to
from heckselect.postestimation.prediction import LinearIndices, Target
from heckselect.results.base import SelectionResults
from heckselect.results.linear import LinearResults
from heckselect.storage.designs import design_from_state, design_to_state
from heckselect.storage.schema import ExponentiationState, FitState, ModelState, ResultsState

_LARGEST_SIGMA = 5  # of a logarithm


def _no_rows(*_: Any, **__: Any) -> NoReturn:
    raise HeckselectError(
        "A loaded result holds no rows of data. Pass `data` where a method takes it, or fit the "
        "model again."
    )


@dataclass(frozen=True)
class LoadedModel:
    """What is left of a model without its data."""

    info: ModelInfo
    exponentiation: Exponentiation
    dataset = property(_no_rows)

    @property
    def formula(self) -> str | None:
        return self.info.formula

    @property
    def endog_names(self) -> str:
        return self.info.endog_names

    @property
    def exog_names(self) -> list[str]:
        return self.info.exog_names


class LoadedResults(LinearResults):
    """A result with linear indices that was read from a file."""

    diagnostics = profile_rho = compare_uncorrected = _no_rows
    replicates = property(_no_rows)

    def __init__(self, *parts: Any, findings: Findings) -> None:
        super().__init__(*parts)
        self._saved_findings = findings

    @property
    def _findings(self) -> Findings:
        return self._saved_findings

    def _target(self, which: str, domain: Any, exponentiate: bool) -> Target:
        target = super()._target(which, domain, exponentiate)
        if exponentiate and target.smearing is None and self.method in SMEARED_METHODS:
            warn(
                "This file's format holds no smearing factor, so `exponentiate` assumes normal "
                "errors, which the two-step does not. Fit and save the model again."
            )
        return target


def results_to_state(results: Any) -> dict[str, Any]:
    parameters, findings, indices = results._inference, results._findings, results._indices
    layout, neural = parameters.layout, None
    if isinstance(indices, LinearIndices):
        designs = indices.outcome_design, indices.selection_design
    else:
        history = {name: np.array(column.tolist()) for name, column in results.history.items()}
        designs, neural = indices.designs, {"indices": indices.state(), "history": history}
    return {
        "outcome": next(name for name, kind in FAMILIES.items() if type(layout.family) is kind),
        "levels": layout.family.levels,
        "columns": (layout.outcome_columns, layout.selection_columns),
        "domains": layout.domains,
        "model": {name: getattr(results._info, name) for name in ModelState.__annotations__},
        "fit": {name: getattr(results._fit, name) for name in FitState.__annotations__},
        "values": parameters.values,
        **_uncertainty_to_state(parameters),
        "profile": _profile_to_state(parameters.profile),
        "exponentiation": asdict(results._exponentiation),
        "status": parameters.status,
        "criteria": (findings.llf, findings.aic, findings.bic),
        "tests": [(test.name, test.statistic, test.df) for test in findings.tests],
        "notes": findings.notes,
        "designs": [None if design is None else design_to_state(design) for design in designs],
        "neural": neural,
    }


def _uncertainty_to_state(parameters: Parameters) -> dict[str, Any]:
    known = parameters.uncertainty
    if known.is_coarse:
        return {"covariance": parameters.covariance, "basis": None}
    to_reported = known.basis
    if sparse.issparse(to_reported):
        entries = to_reported.tocoo()
        to_reported = {"values": entries.data, "rows": entries.row, "columns": entries.col}
    return {
        "covariance": known.covariance,
        "basis": {"to_reported": to_reported, "flat": known.flat},
    }


def _profile_to_state(profile: ProfileLikelihood | None) -> dict[str, Any] | None:
    if profile is None:
        return None
    return {"ridges": [asdict(ridge) for ridge in profile.ridges], "scales": profile.scales}


@numerics
def _parameters_from_state(layout: Layout, state: ResultsState) -> Parameters:
    covariance, status, profile = state["covariance"], state["status"], None
    if (basis := state["basis"]) is None:
        return Parameters.of_reported(layout, state["values"], covariance, status)
    if isinstance(to_reported := basis["to_reported"], dict):
        entries = to_reported["values"], (to_reported["rows"], to_reported["columns"])
        to_reported = sparse.csr_array(entries, covariance.shape)
    known = Uncertainty(to_reported, covariance, basis["flat"])
    if walks := state["profile"]:
        profile = ProfileLikelihood(tuple(Ridge(**own) for own in walks["ridges"]), walks["scales"])
    return Parameters(layout, state["values"], known.errors(status), known, status, profile)


def _exponentiation_from_state(
    info: ModelInfo, parameters: Parameters, state: ExponentiationState | None
) -> Exponentiation:
    if state is not None:
        smearing = state["smearing"]
        return Exponentiation(
            state["objection"], None if smearing is None else Smearing(**smearing)
        )
    # Format 1 holds nothing of the outcome's values but σ.
    objection = objection_to(info, None)
    if not objection and (sigma := parameters.values[info.layout.shared.start]) > _LARGEST_SIGMA:
        objection = f"its sigma is {sigma:.3g}"
    return Exponentiation(objection)


def layout_from_state(state: ResultsState) -> Layout:
    outcome = FAMILIES[state["outcome"]](levels=state["levels"])
    outcome_columns, selection_columns = state["columns"]
    return Layout(outcome, outcome_columns, selection_columns, state["domains"])


def results_from_state(
    state: ResultsState, functions: Mapping[str, Any], extractor: Any
) -> SelectionResults:
    """`state` must have passed `check_state`."""
    layout = layout_from_state(state)
    parameters = _parameters_from_state(layout, state)
    llf, aic, bic = state["criteria"]
    findings = Findings(
        llf, aic, bic, tuple(ChiSquared(*test) for test in state["tests"]), state["notes"]
    )
    x, z = (None if d is None else design_from_state(d, functions) for d in state["designs"])
    variables = {name: Variable(*parts) for name, parts in state["model"]["variables"].items()}
    model_fields: dict[str, Any] = {**state["model"], "variables": variables}
    info, fit = ModelInfo(layout, **model_fields), FitInfo(**state["fit"])
    model = LoadedModel(info, _exponentiation_from_state(info, parameters, state["exponentiation"]))
    if (neural := state["neural"]) is not None:
        rebuild = import_extra("heckselect.neural.indices", "neural").indices_from_state
        networks, history = (
            rebuild(neural["indices"], x, z, extractor),
            pd.DataFrame(neural["history"]),
        )
        kind = import_extra("heckselect.neural.results", "neural").NeuralResults
        return kind(model, fit, parameters, networks, findings, history)
    if extractor is not None:
        raise HeckselectError("`extractor` is for a neural model, and this one is linear.")
    assert x and z
    indices = LinearIndices(x, z, *layout.split(parameters.values)[:2])
    return LoadedResults(model, fit, parameters, indices, findings=findings)
