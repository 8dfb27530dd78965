"""Average marginal effects, as a result reports them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from heckselect.postestimation.cells import column_titles, format_rows
from heckselect.postestimation.functions import estimate_table
from heckselect.postestimation.render import Section, Summary
from heckselect.postestimation.shared_text import with_shared_text


@dataclass(frozen=True, repr=False)
class MarginalEffects:
    """Effects by variable and, where there are several, by group, domain and level.

    Attributes
    ----------
    margeff, margeff_se
        The effects and their standard errors.
    kinds
        For each variable: "derivative", the level that it changes from, or "+1" for a variable
        that enters through a step, such as `I(age > 50)`.
    """

    margeff: pd.Series
    margeff_se: pd.Series
    kinds: dict[str, str]
    _frame: Summary  # the summary, but for its rows
    _df: float | None = None
    _origin: Mapping[str, Any] = field(default_factory=dict)  # what a table says of its fit

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    @with_shared_text
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects with standard errors, tests and intervals.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        DataFrame
            The columns are `estimate`, `std_err`, `z`, `pvalue`, `lower` and `upper`.
        """
        effects, errors = self.margeff.to_numpy(), self.margeff_se.to_numpy()
        return estimate_table(effects, errors, self.margeff.index, alpha, df=self._df)

    @with_shared_text
    def summary(self, alpha: float = 0.05) -> Summary:
        """The effects as a table.

        Parameters
        ----------
        {alpha}

        Returns
        -------
        Summary
            It prints as text, shows as HTML in a notebook, and has `as_latex()`.
        """
        table = self.summary_frame(alpha)
        groups: dict[str, list[tuple[str, ...]]] = {}
        for key, cells in zip(table.index, format_rows(table), strict=True):
            *group, name = key if isinstance(key, tuple) else (key,)
            title = ", ".join(
                f"{what} {label}" for what, label in zip(table.index.names, group, strict=False)
            )
            kind = self.kinds[name]
            label = name if kind == "derivative" else f"{name} ({kind})"
            groups.setdefault(title, []).append((label, *cells))
        sections = tuple(Section(title, tuple(rows)) for title, rows in groups.items())
        return replace(self._frame, columns=column_titles(alpha, self._df), sections=sections)
