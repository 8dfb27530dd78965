"""A fit as other libraries' tables need it."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.abc import MetaPathFinder
from types import SimpleNamespace
from typing import Any

import pandas as pd

from heckselect.design.layout import regression_names


@dataclass(frozen=True)
class Tabular:
    """A fit with the names that a regression would have, and with λ among its parameters."""

    _tidy: Callable[[float], pd.DataFrame]
    _outcome: str
    nobs: int
    df_resid: float

    def _table(self, alpha: float = 0.05) -> pd.DataFrame:
        table = self._tidy(alpha)
        return table.set_axis(pd.Index(regression_names(table.index), name=table.index.name))

    params = property(lambda self: self._table()["estimate"])
    bse = property(lambda self: self._table()["std_err"])
    tvalues = property(lambda self: self._table()["z"])
    pvalues = property(lambda self: self._table()["pvalue"])

    @property
    def model(self) -> SimpleNamespace:
        return SimpleNamespace(endog_names=self._outcome, exog_names=list(self.params.index))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        return self._table(alpha)[["lower", "upper"]].set_axis([0, 1], axis=1)


class TableProtocols:
    """What other libraries' tables look for on a result."""

    def tabular(self: Any) -> Tabular:
        """The fit for other libraries' tables, with a regression's names and with λ.

        Returns
        -------
        Tabular
            Its `params` have `educ` for `outcome.educ`, and have λ too.
        """
        return Tabular(self.tidy, self.model.endog_names, self.nobs, self.df_resid)

    @property
    def default_model_infos(self: Any) -> dict[str, Callable[[Any], str]]:
        """The rows that `summary_col` adds below `params`: each λ, with its standard error."""
        derived = self.ancillary.drop(self.params.index, errors="ignore")
        return {name: partial(_with_error, row) for name, row in derived.iterrows()}


def _with_error(row: pd.Series, _: object) -> str:
    return f"{row['estimate']:.4f} ({row['std_err']:.4f})"


class _ImportWatch(MetaPathFinder):
    """Registers the results with a table library as it loads. It finds no module itself.

    These libraries go by their registries, and importing one would take a second.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("stargazer.translators."):
            _register_with_stargazer()
        elif name.startswith("maketables."):
            _register_with_maketables()


def _register_with_maketables() -> None:
    """It must come first, since the extractor for statsmodels takes anything with `params`."""
    extractors = sys.modules.get("maketables.extractors")
    registry = getattr(extractors, "_EXTRACTOR_REGISTRY", None)  # filled late in its import
    if not registry or type(registry[0]).__module__ == __name__:
        return

    class Extractor(extractors.StatsmodelsExtractor):  # type: ignore[name-defined]
        def can_handle(self, model: object) -> bool:
            return isinstance(model, TableProtocols)

        def coef_table(self, model: TableProtocols) -> pd.DataFrame:
            return super().coef_table(model.tabular()).rename(index=_without_tags(model))

    registry.insert(0, Extractor())


def _without_tags(res: Any) -> dict[str, str]:
    """maketables takes a bracket for a factor's level, and would show `rho[1]` as "rho=1"."""
    names = res.tabular().params.index.intersection(res.tidy().index)
    return {name: re.sub(r"^(\w+)\[(.*?)\](?=\.|$)", r"\1 (\2)", name) for name in names}


def _register_with_stargazer() -> None:
    if translators := sys.modules.get("stargazer.translators"):
        translators.register_class(Tabular, _for_stargazer)
        translators.register_class(TableProtocols, lambda res: _for_stargazer(res.tabular()))


def _for_stargazer(own: Tabular) -> dict[str, Any]:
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
        "dependent_variable": own.model.endog_names,
        "cov_names": own.params.index.to_numpy(),
        "cov_values": own.params,
        "cov_std_err": own.bse,
        "p_values": own.pvalues.fillna(1),  # stargazer gives NaN three stars
        "conf_int_low_values": own.conf_int()[0],
        "conf_int_high_values": own.conf_int()[1],
        "degree_freedom_resid": own.df_resid,
        "nobs": own.nobs,
    }


_register_with_stargazer()  # if they have been imported already
_register_with_maketables()
sys.meta_path.insert(0, _ImportWatch())
