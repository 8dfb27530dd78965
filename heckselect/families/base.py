"""All that the rest of the package knows about a kind of outcome."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import ndtr

from heckselect.errors import HeckselectError, listing
from heckselect.families.predictors import CORRELATION, Predictor, Role
from heckselect.families.selection import LINKS, SelectionLink
from heckselect.numerics import jets
from heckselect.numerics.jets import Jet, RowTerms
from heckselect.numerics.normal import NUMPY
from heckselect.numerics.types import Array, Booleans, Floats, Namespace

Range = Literal["real", "positive", "probability"]
Response: TypeAlias = Floats | pd.Categorical  # the selected rows' outcomes, as they were read
# One domain's parameters, as they are reported. One that has an equation has a value for each row.
Reported: TypeAlias = Floats | Sequence[Floats]
_NEAR_BOUND = 0.98


class Distributions(NamedTuple):
    margin: str  # empty for a discrete outcome
    copula: str = "normal"
    link: str = "probit"


class Draw(NamedTuple):
    y: Floats
    error: Floats  # the part of the outcome's error that selection depends on: see `selects`


class Tails(NamedTuple):
    """log P(Y < y, s = 1 | x), and the same for Y = y and for Y > y."""

    below: Floats
    at: Floats
    above: Floats


@dataclass(frozen=True)
class Family(ABC):
    """A kind of outcome. It knows nothing of designs, optimisers or covariances.

    Its predictors are the outcome's indices f, a domain's selection index g, the parameters that
    are *shared* by all domains, and a domain's *correlations*. Likelihoods take the last two on
    their links' *working* scale, such as log σ, and predictions take them as they are *reported*.
    Where the working correlations are 0, the outcome must be independent of selection.

    A new family subclasses `FormulaFamily`. This class is for likelihoods derived by hand.
    """

    levels: tuple[Hashable, ...] = ()  # what the codes 0, 1, … of a discrete outcome stand for

    title: ClassVar[str]
    prediction_range: ClassVar[Range] = "real"
    level_counts: ClassVar[range] = range(1)  # how many levels it may have: 0 for an amount
    # Only Heckman's own model, whose errors are normal, can add "twostep" and "truncated".
    estimators: ClassVar[tuple[str, ...]] = ("mle", "sequential", "pooled")
    # y is f plus an error of mean 0, whose scale is the shared predictors that have units. The
    # likelihood is then given y's standardised residual, so that y's own units cannot matter.
    index_is_mean: ClassVar[bool] = False
    # The shared parameters are thresholds on f, which take the place of its intercept.
    replaces_intercept: ClassVar[bool] = False
    # `derived` restates the dependence alone. Otherwise it is in the outcome's units.
    derived_is_dependence: ClassVar[bool] = False
    # The selection's distribution has this many of the shared parameters, which come first.
    n_selection_shapes: ClassVar[int] = 0
    n_response_columns: ClassVar[int] = 1  # an interval has two
    # A probit selection, whose error is jointly normal with the outcome's, and no equation for σ
    # or ρ. Any other family's default search is global.
    is_classical: ClassVar[bool] = True
    has_distribution: ClassVar[bool] = True  # and not only a mean
    has_likelihood: ClassVar[bool] = True  # and so a covariance that the model implies
    takes_many_levels: ClassVar[bool] = True  # its estimators can keep a factor's columns sparse
    method_title: ClassVar[str] = ""  # of its one estimator, where the usual name would mislead
    # With two, each index is a regime's, and its correlation is one of its own.
    n_regimes: ClassVar[int] = 1

    @classmethod
    def encode(cls, values: Response, name: str) -> tuple[Self, Floats]:
        """The family that suits these outcomes, and the outcomes as floats. Refuses bad ones."""
        if not isinstance(values, np.ndarray) and values.categories.dtype.kind not in "biuf":
            raise HeckselectError(
                f"The outcome `{name}` holds labels ({listing(values.categories, 4)}), not "
                "numbers. Convert it, or use heckprobit, heckoprobit or heckmprobit."
            )
        return cls(), np.asarray(values, dtype=float)

    @classmethod
    def has_levels(cls) -> bool:
        """Whether the outcome is one of a few classes, whose probabilities are the predictions."""
        return 0 not in cls.level_counts

    # The parameters

    @property
    def index_labels(self) -> tuple[str, ...]:
        """One label per outcome index, and per correlation of a domain. A lone one is empty."""
        return ("",)

    @property
    def shared(self) -> tuple[Predictor, ...]:
        return ()

    @property
    def dependence(self) -> Predictor:
        """What joins the outcome to a domain's selection. A copula has its own."""
        return CORRELATION

    @property
    def selection_link(self) -> SelectionLink:
        return LINKS["probit"]

    def link_at(self, shapes: Sequence[Floats]) -> SelectionLink:
        """The selection's link, at the working values of its `n_selection_shapes`."""
        return self.selection_link

    @property
    def derived_name(self) -> str:
        """Of what is reported for each domain after the parameters, as `derived` gives it."""
        return ""

    @property
    def correlation_limit(self) -> float:
        return self.dependence.limit

    @cached_property
    def predictors(self) -> tuple[Predictor, ...]:
        """Those of one domain's terms, in the order of their roles."""
        labels, limit = self.index_labels, self.correlation_limit
        dependence = replace(self.dependence, role=Role.DEPENDENCE, per_domain=True, limit=limit)
        if any(own.design or own.per_domain for own in self.shared):
            raise TypeError(
                "A shared predictor is one number for all rows, as the family lists it."
            )
        if self.index_is_mean and not any(own.has_units for own in self.shared):
            raise TypeError("With `index_is_mean`, the error's scale needs `has_units=True`.")
        return (
            *(Predictor("outcome", Role.OUTCOME, "outcome", label=label) for label in labels),
            Predictor("selection", Role.SELECTION, "selection", per_domain=True),
            *self.shared,
            *(replace(dependence, label=label) for label in labels),
        )

    @property
    def rough_index(self) -> Callable[[Floats], Floats] | None:
        """What each outcome alone suggests for f, if f = 0 is no good place to start from."""
        return None

    def start_shared(self, shares: Floats) -> Floats:
        """Free shared parameters that suit f = 0, given each level's share of the rows."""
        return np.zeros(len(self.shared))

    def reported_shared(self, working: Floats) -> tuple[Floats, Floats]:
        """The shared parameters as reported, and the derivative of each in its working value."""
        pairs = [own.link.reported(value) for own, value in zip(self.shared, working, strict=True)]
        return np.array([value for value, _ in pairs]), np.array([slope for _, slope in pairs])

    def working_shared(self, reported: Floats) -> Floats:
        """The inverse of `reported_shared`. It is NaN where the values are not valid."""
        return np.array(
            [own.link.to_working(v) for own, v in zip(self.shared, reported, strict=True)]
        )

    def reported_correlations(self, working: Floats) -> tuple[Floats, Floats]:
        """One domain's correlations as reported, and their Jacobian in the working values."""
        rho, slopes = self.dependence.link.reported(working)
        return rho, np.eye(len(rho)) * slopes

    def working_correlations(self, rho: Floats) -> Floats:
        """The inverse of `reported_correlations`, for values with `strength` below 1."""
        return self.dependence.link.to_working(rho)

    def strength(self, rho: Floats) -> float:
        """The multiple correlation of a domain's selection error with the outcome's errors.

        A copula gives a measure of its own, which is below 1 wherever its parameter is valid.
        """
        return float(abs(rho[0]))

    def is_on_boundary(self, rho: Floats) -> bool:
        """Whether a dependence with no information left has run to the end of its range."""
        return self.strength(rho) > _NEAR_BOUND

    def derived(self, shared: Floats, rho: Floats) -> tuple[Floats, Floats]:
        """From every domain's ρ, each one's `derived_name`, and the Jacobian in both arguments."""
        return np.zeros(0), np.zeros((0, len(shared) + len(rho)))

    # The likelihood

    @abstractmethod
    def rows(
        self,
        y: Array,
        f: Array,
        g: Array,
        shared: Array,
        correlations: Array,
        order: int,
        xp: Namespace = NUMPY,
    ) -> RowTerms:
        """log p(y, s = 1 | x) on m rows, with derivatives up to `order` in each predictor.

        y and g are (m,), and f is (indices, m). `shared` is (S,). `correlations` is (indices,)
        for rows of one domain, or (indices, m) for rows of several. Both are on the working scale.
        """

    def terms(self, y: Floats, values: Sequence[Floats], order: int) -> RowTerms:
        """`rows`, from the value of each of `predictors`."""
        d = len(self.index_labels)
        f = values[0][None] if d == 1 else np.array(values[:d])
        shared, correlations = np.array(values[d + 1 : -d]), np.array(values[-d:])
        return self.rows(y, f, values[d], shared, correlations, order)

    def outside_terms(self, y: Floats, values: Sequence[Floats], order: int) -> RowTerms:
        """log p(y, s = 0 | x). With normal errors, that is `terms` with g and ρ negated."""
        is_negated = np.array(
            [p.role in (Role.SELECTION, Role.DEPENDENCE) for p in self.predictors]
        )
        values = [-v if negated else v for v, negated in zip(values, is_negated, strict=True)]
        terms = self.terms(y, values, order)
        if order > 0:
            terms.first[is_negated] *= -1
        if order > 1:
            terms.second[(is_negated[:, None] != is_negated)[np.triu_indices(len(values))]] *= -1
        return terms

    def selection_terms(self, values: Sequence[Floats], side: float, order: int) -> RowTerms:
        """log P(s = 1 | x), or log P(s = 0 | x) if `side` is −1, from g and any of its shapes."""
        return self.selection_link.terms(values[0], side, order)

    def log_selected(self, g: Floats, shared: Reported, side: float = 1.0) -> Floats:
        """The same value, from the shared parameters as they are reported."""
        own = zip(self.shared[: self.n_selection_shapes], shared, strict=False)
        shapes = [predictor.link.to_working(value) for predictor, value in own]
        return self.link_at(shapes).terms(g, side, order=0).value

    def tails(self, y: Floats, values: Sequence[Floats]) -> Tails:
        """Where each outcome lies in its distribution, for quantile residuals."""
        raise HeckselectError(f"A {self.title.lower()} has no quantile residuals.")

    @property
    def of_one_regime(self) -> "Family":
        return self

    def independent(self) -> "Family":
        """The same outcome in a family that has independence at a working dependence of 0."""
        return self

    def coarse(self) -> Self:
        """A quicker and rougher likelihood, for where a maximum is only looked for."""
        return self

    def shape_moments(self, y: Floats, values: Sequence[Floats], by_f: Floats) -> Floats:
        """Two bounded functions with mean zero, which a wrong skew or wrong tails would move.

        `by_f` is the score in each f. Here it multiplies the square and the cube of 2Φ(t) − 1,
        where t is `_standard_index`.
        """
        level = 2 * ndtr(self._standard_index(values)) - 1
        second = by_f * level * level
        return np.stack((second.sum(axis=0), (second * level).sum(axis=0)))

    def _standard_index(self, values: Sequence[Floats]) -> Floats:
        """An index on a probit's scale, which a discrete outcome's f is.

        An amount's f has units, so g stands in, shifted to differ from the test's other moments.
        """
        d = len(self.index_labels)
        return np.array(values[:d]) if self.has_levels() else values[d][None] - 1

    # Predictions and draws

    @property
    def prediction_labels(self) -> tuple[Hashable, ...]:
        """One label per row of a prediction. Empty where a prediction is one number."""
        return ()

    @property
    def description(self) -> str:
        """What a summary says about the levels, such as which one is the event."""
        return ""

    @property
    def short_name(self) -> str:
        """What a comparison calls it."""
        return "normal"

    @property
    def distributions(self) -> Distributions:
        """What a table of several fits says of the errors."""
        return Distributions("normal" if self.index_is_mean else "")

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What a summary says about the errors, where the title does not."""
        return ()

    @abstractmethod
    def population(self, f: Floats, shared: Reported) -> Floats:
        """E[y | x] as (1, m), or one row of probabilities per prediction label.

        f is (indices, m), and `shared` has one reported value for each of `self.shared`.
        """

    @abstractmethod
    def conditional(self, f: Floats, g: Floats, shared: Reported, rho: Reported) -> Floats:
        """The same among selected rows. g is (m,), and `rho` has one domain's value per index."""

    def unselected(self, f: Floats, g: Floats, shared: Reported, rho: Reported) -> Floats:
        """The same among unselected rows."""
        return self.conditional(f, -g, shared, np.negative(rho))

    def exponentiated(self) -> "Family | None":
        """The family whose predictions are of exp(y), if y can be a logarithm."""
        return None

    @abstractmethod
    def draw(self, f: Floats, shared: Reported, rng: np.random.Generator) -> Draw:
        """An outcome for each row of the population."""

    def selects(
        self, g: Floats, error: Floats, shared: Reported, rho: Reported, rng: np.random.Generator
    ) -> Booleans:
        """Draws which rows a domain selects, given the `error` of their outcomes' draw.

        Here that error is standard normal, and `rho` is a multiple of `example_correlations`.
        """
        r = rho[-1] / self.example_correlations()[-1]
        return g + (r * error + np.sqrt(1 - r**2) * rng.standard_normal(len(error))) > 0

    def example_shared(self) -> Floats:
        """The shared parameters of simulated data, as reported."""
        return self.reported_shared(np.zeros(len(self.shared)))[0]

    def example_correlations(self) -> Floats:
        """One domain's ρ, if its selection error were the `error` of a draw."""
        return np.ones(1)

    def example_dependence(self, rho: float) -> Floats:
        """One domain's dependence in simulated data, for a correlation of `rho`."""
        return rho * self.example_correlations()

    def as_observed(self, y: Floats) -> Floats:
        """Outcomes that were drawn, as the likelihood takes them."""
        return y

    def example_response(self, y: Floats) -> dict[str, Floats]:
        """The columns that are observed of simulated outcomes."""
        return {"y": y}


class FormulaFamily(Family):
    """A family whose likelihood is written as its formula. The derivatives follow from that."""

    @abstractmethod
    def log_likelihood(self, y: Jet, *args: Jet, **predictors: Jet) -> Jet:
        """log p(y, s = 1 | x), in arithmetic and the functions of `numerics.jets`.

        After y it takes each predictor by name, as it is reported: `outcome` for f, `selection`
        for g, the shared parameters, and `rho`.
        """

    def rows(
        self,
        y: Array,
        f: Array,
        g: Array,
        shared: Array,
        correlations: Array,
        order: int,
        xp: Namespace = NUMPY,
    ) -> RowTerms:
        return self.terms(y, [*f, g, *shared, *correlations], order, xp)

    def terms(
        self, y: Array, values: Sequence[Array], order: int, xp: Namespace = NUMPY
    ) -> RowTerms:
        working = zip(self.predictors, jets.variables(values, order, xp), strict=True)
        reported = {own.name: own.link.to_reported(value) for own, value in working}
        found = self.log_likelihood(jets.constant(y, xp), **reported)
        return jets.row_terms(found, len(values), order)
