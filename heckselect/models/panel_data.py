"""From a formula and a panel's rows to its sample, in memory or in Dask."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from heckselect.data.clusters import cluster_codes
from heckselect.data.collinearity import omission_notes, omitting_collinear
from heckselect.data.dataset import OUTCOME, SELECTION, Dataset
from heckselect.data.limits import refuse_too_large, refuse_unaffordable
from heckselect.data.rows import RowOptions
from heckselect.data.table import Table, is_dask
from heckselect.design.panel import ENTITY, PERIOD, period_basis, read_periods, sorted_by
from heckselect.design.sample import Sample, build_sample
from heckselect.design.sources import LocalRows, Part, RowSource, with_extra
from heckselect.errors import HeckselectError, count, listing, silenced, warn
from heckselect.estimation.panel.correlated import CorrelatedEstimator
from heckselect.families.base import Family
from heckselect.families.instrumented import Instrumented
from heckselect.families.panel import CorrelatedEffects, RandomEffects
from heckselect.formula.build import Formula, dataset_from_formula, resolve_formula
from heckselect.formula.design import FormulaDesign
from heckselect.formula.instruments import endogenous_columns
from heckselect.formula.panel import Panel, PanelPart, all_periods, choose_means, read_panel_part
from heckselect.formula.periods import PeriodDummies, deferred
from heckselect.formula.split import Sides, Term, joined_terms, split_formula
from heckselect.numerics.types import Floats, Integers

if TYPE_CHECKING:  # it loads Dask
    from heckselect.partitioned.build import Partitioned

_SQUARE_MATRICES = 14  # over the parameters, that a fit holds


class BuiltPanel(NamedTuple):
    dataset: Dataset
    sample: Sample
    partitioned: "Partitioned | None"
    panel: Panel
    correlated: CorrelatedEstimator | None


class _Read(NamedTuple):
    """A formula on the rows. Only Dask has built the sample by now."""

    dataset: Dataset
    sample: Sample | None = None
    partitioned: "Partitioned | None" = None

    @property
    def rows(self) -> RowSource:
        return self.partitioned.rows if self.partitioned else LocalRows.of_data(self.dataset)


@dataclass(frozen=True)
class _PartReader:
    """Dask sends it to the workers, so it holds neither the data nor the caller's variables."""

    formula: Formula
    entity: str
    time: str
    exogenous: FormulaDesign | None
    is_whole: bool

    def __call__(self, part: Part) -> PanelPart:
        if self.exogenous is not None:
            self._refuse_unseen_regressors(part)
        return read_panel_part(
            part.source,
            part.rows,
            self.entity,
            self.time,
            self.exogenous,
            is_whole=self.is_whole,
        )

    def _refuse_unseen_regressors(self, part: Part) -> None:
        """Dropping those rows would make the selection look more common than it is."""
        stated = {name for own in self.formula.selection_factors for name in own.variables}
        for name in (name for own in self.formula.outcome_factors for name in own.required):
            missing = part.source[name].missing
            if missing is None or name in stated or name in self.formula.endogenous:
                continue
            if part.rows.outside is not None and (missing & part.rows.outside).any():
                raise HeckselectError(
                    f"`{name}` is missing on unselected rows, but correlated effects need every "
                    "exogenous regressor in every period. If it is seen only on selected rows, "
                    f"instrument it, as in `[{name} ~ z1 + z2]`. To drop those rows instead, add "
                    f"it to {SELECTION}."
                )


@dataclass(frozen=True)
class PanelReader:
    formula: Formula
    data: Any  # a Table, or a Dask data frame
    scope: Mapping[str, Any]
    options: RowOptions
    entity: str
    time: str

    @classmethod
    def of(
        cls,
        text: str,
        data: Any,
        scope: Mapping[str, Any],
        options: RowOptions,
        entity: object,
        time: object,
    ) -> Self:
        if not isinstance(entity, str) or not isinstance(time, str) or entity == time:
            raise HeckselectError(
                'A panel needs the names of two columns, as in entity="id", time="year".'
            )
        table = Table(data._meta if is_dask(data) else data)
        for name in (entity, time):
            table.raw(name)
        formula = resolve_formula(split_formula(text, takes_instruments=True), table, scope)
        if dummies := [code for code, own in formula.variables.items() if own == (entity,)]:
            raise HeckselectError(
                f"Remove {listing(dummies)} from the formula. The model has the entities' effects "
                "already."
            )
        if not is_dask(data):  # the entities are numbered once, for all that follows
            labels = table[entity].labels()
            data = table.with_column(replace(table[entity], kind="category", values=labels))
        return cls(formula, data, scope, options, entity, time)

    def random(self) -> BuiltPanel:
        if self.formula.endogenous:
            raise HeckselectError('Endogenous regressors need effects="correlated".')
        read = self._read(self.formula.sides, self.data, RandomEffects)
        panel = self._panel(read.rows.collect({}, self._part_reader(None)))
        dataset, sample = self._sample(read, RandomEffects)
        sample = replace(sample, blocks=sample.blocks.apply(partial(sorted_by, ENTITY)))
        return BuiltPanel(dataset, sample, read.partitioned, panel, None)

    def correlated(self) -> BuiltPanel:
        """The rows are read twice: for the exogenous variables, and then with their means."""
        sides = self.formula.sides
        terms = joined_terms(((),), sides.selection_terms, sides.exogenous_terms)
        with silenced():
            first = self._read(replace(sides, selection_terms=terms), self.data, Instrumented)
        exogenous = cast(FormulaDesign, first.dataset.selection.design).whole
        parts = first.rows.collect({}, self._part_reader(exogenous))
        of_outcome = sides.exogenous_terms
        is_in_outcome = np.array([any(map(own.issubset, of_outcome)) for own in exogenous.terms])
        variations = [part.variation for part in parts if part.variation]
        averaging = choose_means(variations, is_in_outcome)
        panel = replace(self._panel(parts), exogenous=exogenous, averaged=averaging.averaged)

        # Each period's intercept takes the place of any term in time alone.
        means, sources = [(name,) for name in panel.means], exogenous.sources
        in_probits = [term for term in terms if not self._is_of_time(term)] + [
            mean
            for mean, j in zip(means, panel.averaged, strict=True)
            if set(sources[j]) != {self.time}
        ]
        sides = replace(
            sides, outcome_terms=(*sides.outcome_terms, *means), selection_terms=tuple(in_probits)
        )
        read = self._read(sides, self._with_means(panel, variations[0].means), Instrumented)
        dummies = PeriodDummies.of(self.time, all_periods(parts, self.time), read.dataset.source)
        built = self._by_period(read, dummies, panel)
        notes = built.dataset.notes
        if between := [exogenous.names[j] for j in averaging.between_only]:
            notes += (
                f"There is no mean of {listing(between)}, for want of variation within entities "
                "beyond the other regressors'. Such a coefficient includes any relation to the "
                "entities' effects.",
            )
        if fixed := [exogenous.names[j] for j in averaging.fixed_and_excluded]:
            doubt = (
                f"{listing(fixed)} is excluded from the outcome but does not vary within entities, "
                "so it has no mean. It must then be unrelated to the entities' effects too, or the "
                "estimates are biased."
            )
            notes += (doubt,)
            of_fixed = (exogenous.terms[j] for j in averaging.fixed_and_excluded)
            if any(own.issubset(term) for own in of_fixed for term in sides.instruments):
                warn(doubt)
        return built._replace(dataset=replace(built.dataset, notes=notes))

    def _by_period(self, read: _Read, dummies: PeriodDummies, panel: Panel) -> BuiltPanel:
        """The blocks keep the plain columns. The layout and the designs have every period's."""
        _refuse_too_many_periods(read.dataset, self.time, len(dummies.names))
        codes = partial(_period_codes, dummies)
        if read.partitioned is None:  # the blocks are then made in order, which spares a copy
            (ranks,) = read.rows.collect({}, codes)
            dataset, sample = self._sample(read, Instrumented, ranks[0])
            blocks = sample.blocks.apply(partial(with_extra, PERIOD, ranks))
        else:
            dataset, sample = self._sample(read, Instrumented)
            blocks = read.rows.attach(sample, PERIOD, {}, codes).blocks
        x, z = (cast(FormulaDesign, own.design) for own in (dataset.outcome, dataset.selection))
        sample = replace(sample, blocks=blocks.apply(partial(sorted_by, PERIOD)), pilot=None)
        periods = read_periods(sample, dummies.names, z.omission)
        if not any(period.has_probit for period in periods):
            raise HeckselectError(
                f"No `{self.time}` has both selected and unselected rows, so there is no "
                "selection to correct for. Check how the selection is coded."
            )
        estimator = CorrelatedEstimator(
            periods, len(z.names), endogenous_columns(x, dataset.endogenous)
        )
        by_period = dummies.times(z, [period.omission for period in periods])
        layout = replace(
            sample.layout,
            family=CorrelatedEffects(),
            selection_columns=by_period.names,
            other_columns={"lambda": dummies.names},
        )
        of_lambda = {"lambda": sample.outcome_scale * np.eye(len(periods))}
        basis = replace(sample.basis, selection=period_basis(periods), others=of_lambda)
        rows, table = dataset.rows, dataset.source
        of_plain = omission_notes(dataset, [SELECTION])
        notes = tuple(note for note in dataset.notes if note not in of_plain)
        if names := dict.fromkeys(n for own in periods if own.omission for n in own.omission.names):
            notes += (
                f"A period's probit leaves out any column that is collinear there: "
                f"{listing(names)}. `res.omitted` lists them.",
            )
        dataset = replace(
            dataset,
            outcome=deferred(dummies.after(x, "lambda"), table, rows.selected),
            selection=deferred(by_period, table, rows.used),
            notes=notes,
        )
        sample = replace(sample, layout=layout, basis=basis)
        return BuiltPanel(dataset, sample, read.partitioned, panel, estimator)

    def _read(self, sides: Sides, data: Any, family: type[Family]) -> _Read:
        if not is_dask(data):
            read = _Read(
                dataset_from_formula(sides, data, self.scope, self.options, thresholds=False)
            )
        else:
            from heckselect.partitioned.build import build_partitioned

            read = _Read(
                *build_partitioned(
                    sides,
                    data,
                    self.scope,
                    self.options,
                    family,
                    groups=self.entity,
                    carried=[self.time],
                )
            )
        if len(domains := read.dataset.rows.domains) > 1:
            raise HeckselectError(
                f"A panel has one 0/1 selection, but `{read.dataset.selection_name}` makes the "
                f"domains {listing(domains)}. Make an indicator of the rows that are selected."
            )
        return read

    def _sample(
        self, read: _Read, family: type[Family], ranks: Integers | None = None
    ) -> tuple[Dataset, Sample]:
        if read.sample is not None:
            return read.dataset, read.sample
        groups = cluster_codes(self.entity, read.dataset)[0]
        build = partial(
            build_sample, family_type=family, truncated=False, groups=groups, ranks=ranks
        )
        return omitting_collinear(read.dataset, build)

    def _with_means(self, panel: Panel, means: Floats | None) -> Any:
        if not is_dask(self.data):
            return panel.with_means(self.data, means)
        from heckselect.partitioned.panel import with_entity_means

        return with_entity_means(self.data, panel)

    def _part_reader(self, exogenous: FormulaDesign | None) -> "_PartReader":
        return _PartReader(self.formula, self.entity, self.time, exogenous, not is_dask(self.data))

    def _panel(self, parts: list[PanelPart]) -> Panel:
        n_entities = sum(part.n_entities for part in parts)
        if n_entities == sum(part.n_rows for part in parts):
            raise HeckselectError(
                f"Every `{self.entity}` has one row, so the data are no panel. Use heckman."
            )
        if n_entities < 2:
            raise HeckselectError(f"`{self.entity}` has one value. A panel needs many entities.")
        return Panel(self.entity, self.time, n_entities, len(all_periods(parts, self.time)))

    def _is_of_time(self, term: Term) -> bool:
        return {name for code in term for name in self.formula.variables[code]} == {self.time}


def _period_codes(dummies: PeriodDummies, part: Part) -> Integers:
    return dummies.factor.evaluate(part.source, part.rows.used, SELECTION, strict=True)[None]


def _refuse_too_many_periods(dataset: Dataset, time: str, n_periods: int) -> None:
    x, z = (len(own.design.names) for own in (dataset.outcome, dataset.selection))
    refuse_too_large({OUTCOME: x}, {SELECTION: z}, time, n_periods)
    cause = f"`{time}` makes {count(n_periods, 'period')}, each with a probit"
    refuse_unaffordable(_SQUARE_MATRICES * (x + n_periods * z) ** 2, cause)
