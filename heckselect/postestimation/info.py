"""What a result knows about its model and its fit. None of it holds a row of data."""

from dataclasses import dataclass, replace

from heckselect.data.dataset import Dataset
from heckselect.design.layout import Layout, regression_names
from heckselect.design.totals import Sizes
from heckselect.estimation.chi_squared import ChiSquared
from heckselect.estimation.components import Component
from heckselect.formula.design import FormulaDesign
from heckselect.formula.panel import Panel
from heckselect.formula.variables import Roles, Variable, array_roles, as_table, describe_variables

COVARIANCES = {
    "nonrobust": "observed information",
    "opg": "outer product of scores",
    "HC0": "robust (HC0 sandwich)",
    "cluster": "cluster-robust",
    "bootstrap": "bootstrap",
    "survey": "survey design",
    "replicate": "replicate weights",
    "none": "not computed",
}


@dataclass(frozen=True)
class ModelInfo:
    """The model and its rows, which are the same for every fit."""

    layout: Layout
    formula: str | None
    endog_names: str
    selection_name: str
    nobs: int
    nobs_selected: int
    domain_sizes: tuple[int, ...]
    dropped: dict[str, int]
    weighting: tuple[str, ...]  # "sampling", "frequency"
    likelihood: str
    intercept: str  # the name of the outcome equation's constant column, if it has one
    excluded: tuple[str, ...]  # variables in the selection equation only
    roles: Roles | None  # of the columns of arrays
    variables: dict[str, Variable]  # empty for networks, and for rows that are not in memory
    notes: tuple[str, ...]  # on how the data were read
    omitted: tuple[str, ...]  # the parameters that collinear columns would have had
    population_size: float | None = None  # where the unselected rows are a reference sample
    panel: Panel | None = None

    @classmethod
    def of(
        cls, dataset: Dataset, layout: Layout, counts: Sizes, formula: str | None, likelihood: str
    ) -> "ModelInfo":
        rows = dataset.rows
        weights = {"sampling": rows.weights, "frequency": rows.freq_weights}
        x, z, table = dataset.outcome.design, dataset.selection.design, dataset.table
        roles, intercept = None, "Intercept"
        x_variables, z_variables = x.variables, z.kept_variables
        if table is None:
            x_variables, z_variables = roles = array_roles(dataset)
            z_variables = z_variables[: len(z.names)]
            pairs = zip(x_variables, x.names, strict=False)
            intercept = next((name for variable, name in pairs if not variable), "")
        variables = {}
        if layout.outcome_columns + layout.selection_columns and len(rows.used):
            if roles is not None:
                table, x, z = as_table((x, z), roles, dataset.source)
            assert (
                table is not None and isinstance(x, FormulaDesign) and isinstance(z, FormulaDesign)
            )
            variables = describe_variables((x, z), table, rows.used)
        return cls(
            layout=layout,
            formula=formula,
            endog_names=dataset.outcome_name,
            selection_name=dataset.selection_name,
            nobs=int(counts.all),
            nobs_selected=int(counts.by_domain[0] if layout.is_treatment else counts.selected),
            domain_sizes=tuple(map(int, counts.by_domain)),
            dropped=rows.dropped,
            weighting=tuple(kind for kind, values in weights.items() if values is not None),
            likelihood=likelihood,
            intercept=intercept,
            excluded=tuple(name for name in z_variables if name and name not in x_variables),
            roles=roles,
            variables=variables,
            notes=dataset.notes,
            omitted=_omitted_parameters(dataset, layout),
            population_size=None
            if dataset.reference is None
            else dataset.reference.population_size,
        )

    @property
    def exog_names(self) -> list[str]:
        return regression_names(self.layout.names)

    @property
    def is_composite(self) -> bool:
        has_reference = self.population_size is not None
        return "sampling" in self.weighting or has_reference or len(self.layout.domains) > 1


def _omitted_parameters(dataset: Dataset, layout: Layout) -> tuple[str, ...]:
    x, z = dataset.outcome.design.omission, dataset.selection.design.omission
    omitted = replace(
        layout, outcome_columns=x.names if x else (), selection_columns=z.names if z else ()
    )
    return omitted.names[: omitted.gamma.stop]


@dataclass(frozen=True)
class FitInfo:
    """How one fit was made, and how it ended."""

    method: str
    cov_type: str
    converged: bool
    iterations: int
    n_free: int  # parameters that were estimated
    n_clusters: int | None = None
    alerts: tuple[str, ...] = ()  # what is wrong with the fit
    notes: tuple[str, ...] = ()
    reason: str = ""  # why this estimator was chosen, where the caller named none
    components: tuple[Component, ...] = ()  # of the shrunken terms


@dataclass(frozen=True)
class LikelihoodStatistics:
    """The likelihood at the estimate, and how it compares with other fits of the same rows."""

    llf: float
    aic: float
    bic: float
    tests: tuple[ChiSquared, ...] = ()
    notes: tuple[str, ...] = ()
