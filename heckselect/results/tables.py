"""A fit as other libraries' tables need it."""

import sys
from importlib.abc import MetaPathFinder
from typing import Any

import pandas as pd

from heckselect.postestimation.inference import Parameters


def tidy(parameters: Parameters, alpha: float) -> pd.DataFrame:
    layout = parameters.layout
    labels, domains = layout.family.index_labels, layout.domains
    dependence = layout.family.dependence.name
    rows: list[tuple[str, str | None, str | None, str]] = [
        *(
            ("outcome", None, label or None, term)
            for label in labels
            for term in layout.outcome_columns
        ),
        *(
            ("selection", domain, None, term)
            for domain in domains
            for term in layout.selection_columns
        ),
        *(
            ("threshold" if layout.family.replaces_intercept else "scale", None, None, name)
            for name in layout.names[layout.shared]
        ),
        *(
            ("correlation", domain, label or None, dependence)
            for domain in domains
            for label in labels
        ),
        *(
            ("mills", domain, None, layout.family.derived_name)
            for domain in domains
            if layout.derived_names
        ),
    ]
    table = parameters.table(alpha).rename_axis("parameter")
    return pd.DataFrame(rows, table.index, ["equation", "domain", "level", "term"]).join(table)


class TableProtocols:
    """What maketables and stargazer look for on a result."""

    @property
    def __maketables_coef_table__(self: Any) -> pd.DataFrame:
        lower, upper = self.conf_int().T.to_numpy()
        columns = {"b": self.params, "se": self.bse, "t": self.tvalues, "p": self.pvalues}
        return pd.DataFrame(columns | {"ci95l": lower, "ci95u": upper})

    def __maketables_stat__(self: Any, key: str) -> Any:
        names = {"N": "nobs", "ll": "llf", "aic": "aic", "bic": "bic", "se_type": "cov_type"}
        return getattr(self, names[key]) if key in names else None

    @property
    def __maketables_depvar__(self: Any) -> str:
        return self.model.endog_names

    __maketables_default_stat_keys__ = ["N"]  # noqa: RUF012 (maketables needs a list)


class _StargazerWatch(MetaPathFinder):
    """Registers the results when stargazer loads its own translators. It finds no module itself.

    stargazer knows only the classes in its registry, and importing it would take a second.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("stargazer.translators."):
            _register_with_stargazer()


def _register_with_stargazer() -> None:
    if translators := sys.modules.get("stargazer.translators"):
        translators.register_class(TableProtocols, _for_stargazer)


def _for_stargazer(res: Any) -> dict[str, Any]:
    absent = [
        "r2",
        "r2_adj",
        "pseudo_r2",
        "f_p_value",
        "degree_freedom",
        "f_statistic",
        "resid_std_err",
    ]
    return dict.fromkeys(absent) | {
        "dependent_variable": res.model.endog_names,
        "cov_names": res.params.index.to_numpy(),
        "cov_values": res.params,
        "cov_std_err": res.bse,
        "p_values": res.pvalues,
        "conf_int_low_values": res.conf_int()[0],
        "conf_int_high_values": res.conf_int()[1],
        "degree_freedom_resid": res.df_resid,
        "nobs": res.nobs,
    }


_register_with_stargazer()  # if it has been imported already
sys.meta_path.insert(0, _StargazerWatch())
