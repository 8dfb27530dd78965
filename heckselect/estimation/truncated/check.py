"""The specification check: the truncated fit must beat each of its rivals by BIC."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from heckselect.design.blocks import Block, Sums, entry_weights
from heckselect.design.sample import Sample
from heckselect.errors import count
from heckselect.estimation.truncated.bounded import bounded_fits
from heckselect.estimation.truncated.domain_rows import DomainRows, rough_climb
from heckselect.estimation.truncated.rivals import MEAN, SHAPE, VARIANCE, rivals
from heckselect.numerics.newton import Maximum
from heckselect.numerics.types import Floats

BOUND = "an outcome that has natural bounds"
HEAPED = "many rows share the outcome's lowest or highest value"
SORTED = "the domains differ from each other, but their pool shows no sign of selection"

_HEAP_ROWS, _HEAP_SHARE = 10, 0.01
# Real errors are skewed and their variance moves, in shapes that no rival has exactly. On them
# the fit can edge past every rival, by a margin that grows with the rows. So against those two
# explanations it needs very strong evidence, and a share of its margin over least squares too.
_STRONG_EVIDENCE, _SHARE_OF_MARGIN = 10.0, 0.1

# How far the fitted f may lie from the pool's, in residual standard deviations, with no such sign.
_NEAR_THE_POOL, _BEND_LEVEL = 0.2, 0.05

_FAILED = "The truncated fit FAILED its specification check:"
_USE_LEAST_SQUARES = (
    "Use least squares with robust standard errors or, if the covariates of unselected rows can "
    "be had, the default likelihood."
)
_USE_MORE_DATA = (
    "There may be selection, so least squares is not safe either. Transform the outcome or add "
    "terms or, if the covariates of unselected rows can be had, use the default likelihood."
)


class Comparison(NamedTuple):
    has_selection: bool
    departures: tuple[str, ...]
    margin: float  # the rival's BIC less the fit's
    value: float = 0.0  # twice the rival's log-likelihood
    size: int = 0  # its parameters
    needed: float = 0.0  # the margin that the fit must exceed

    @property
    def lead(self) -> float:
        return self.margin - self.needed

    @property
    def objection(self) -> str:
        return f"it does not clearly beat a rival ({self.name})"

    @property
    def name(self) -> str:
        if not self.departures:
            return "least squares"
        return f"{'selection' if self.has_selection else 'no selection'} with " + " and ".join(
            self.departures
        )


@dataclass(frozen=True)
class Verdict:
    comparisons: tuple[Comparison, ...]  # least squares first
    n_heaped: int  # rows that share the outcome's least or greatest value, if they are many
    is_only_sorted: bool  # the domains may just sort the rows of a random sample

    @property
    def closest(self) -> Comparison:
        """The rival that wins by most or, if none wins, the one that the fit leads by least."""
        best = min(self.comparisons, key=attrgetter("margin"))
        return best if best.margin <= 0 else min(self.comparisons, key=attrgetter("lead"))

    @property
    def passed(self) -> bool:
        return self.closest.lead > 0 and not self.n_heaped and not self.is_only_sorted

    @property
    def objection(self) -> str:
        """Why the check failed, in short."""
        if self.n_heaped:
            return HEAPED
        return SORTED if self.closest.lead > 0 else self.closest.objection

    @property
    def message(self) -> str:
        closest = self.closest
        if self.passed:
            return (
                f"Specification check passed: the nearest rival, {closest.name}, has a BIC higher "
                f"by {closest.margin:.1f}. The estimates still rest on normal errors and a "
                "correct outcome equation."
            )
        if self.n_heaped:
            return (
                f"{_FAILED} {count(self.n_heaped)} share the outcome's lowest or highest value, so "
                "it is censored or discrete, and the truncated likelihood mistakes that edge for "
                "selection. Use a model for such outcomes, such as a tobit or a probit."
            )
        if closest.lead > 0:
            return (
                f"{_FAILED} {SORTED}. They may only sort the rows of a random sample, as ordered "
                'classes do, and then the fit\'s intercept is wrong. Use fit("pooled").'
            )
        finding = f"{closest.name} explains the data better (BIC lower by {-closest.margin:.1f})."
        if closest.margin > 0:
            finding = (
                f"{closest.name} explains the data nearly as well (BIC higher by "
                f"{closest.margin:.1f}, where the check needs {closest.needed:.1f})."
            )
        if not closest.departures:
            finding = (
                f"least squares fits as well (BIC lower by {-closest.margin:.1f}), so there is "
                "no sign of selection."
            )
        elif self.comparisons[0].margin <= 0:
            finding += " Least squares also fits as well, so there is no sign of selection."
        elif not closest.has_selection:
            finding += " The truncated likelihood can mistake that for selection."
        is_selected = closest.has_selection and self.comparisons[0].margin > 0
        advice = _USE_MORE_DATA if is_selected else _USE_LEAST_SQUARES
        return f"{_FAILED} {finding} {advice}"


def check_specification(
    domains: Sequence[DomainRows], share: Sequence[DomainRows], fit: Maximum
) -> Verdict:
    sample, found = domains[0].whole, tuple(comparisons(domains, share, fit))
    # The conditioned x is orthonormal, and β is measured from the pool's least squares.
    leaves_the_pool = np.linalg.norm(fit.x[sample.layout.beta]) > _NEAR_THE_POOL
    is_only_sorted = len(domains) > 1 and leaves_the_pool and not _pool_shows_selection(found)
    return Verdict(found, n_heaped(sample), bool(is_only_sorted))


def _pool_shows_selection(found: Sequence[Comparison]) -> bool:
    """Whether the rows, without their domains, depart from a regression along the covariates.

    Domains that sort a random sample beat every rival, since each is selected from the pool. If one
    is cut off on both sides, no probit fits it, and the fit makes up for that with the intercept.
    Selection from a wider population bends the pool's mean, and often moves its variance more.
    """
    least_squares, *others = (rival for rival in found if not rival.has_selection)
    bent = [rival for rival in others if rival.departures == (MEAN,)]
    spread = [rival for rival in others if rival.departures == (VARIANCE,)]
    bends = any(
        rival.value - least_squares.value > chdtri(rival.size - least_squares.size, _BEND_LEVEL)
        for rival in bent
    )
    return bends and any(rival.margin < least_squares.margin for rival in bent + spread)


def comparisons(
    domains: Sequence[DomainRows], share: Sequence[DomainRows], fit: Maximum
) -> Iterator[Comparison]:
    """Fit the rivals, first on the `share` of a large sample, and compare them with `fit`."""
    per_weight, n_rows = _information_scale(domains[0].whole)

    def margin(value: float, n_parameters: int) -> float:
        extra = n_parameters - len(fit.x)
        return float(2 * per_weight * (fit.value - value) + extra * np.log(n_rows))

    for rival in rivals(domains, fit.x):
        objective, departures = rival.objective(domains), rival.departures
        restriction = rival.restriction(objective.layout)
        start = rival.start_from(objective.layout, domains[0].whole.layout, fit.x)
        if share is not domains and not rival.has_selection:
            start = rough_climb(rival.objective(share), start, restriction).x
        value, size = rough_climb(objective, start, restriction).value, len(restriction.leaders)
        borrowed = 0  # the direction that it takes from the fit
        if not rival.has_selection and {VARIANCE, MEAN} & set(departures):
            borrowed = max(len(domains[0].z) - 2, 0)
        found = Comparison(
            rival.has_selection,
            departures,
            margin(value, size + borrowed),
            value=2 * per_weight * value,
            size=size,
        )
        if not departures:  # least squares, which comes first
            strong = _STRONG_EVIDENCE + _SHARE_OF_MARGIN * max(found.margin, 0)
            yield found
            yield Comparison(False, (BOUND,), min(margin(*own) for own in bounded_fits(domains)))
        elif not rival.has_selection and {SHAPE, VARIANCE} & set(departures):
            yield found._replace(needed=strong)
        else:
            yield found


def unselected_domains(domains: Sequence[DomainRows], theta: Floats) -> list[str]:
    """The domains whose γ and ρ do not earn their place by BIC, given β and σ."""
    sample, names = domains[0].whole, []
    layout, counts = sample.layout, sample.totals.counts.by_domain
    for name, domain, fitted, size in zip(
        layout.domains, domains, theta[layout.positions_by_domain], counts, strict=True
    ):
        own, without = domain.objective.layout, fitted.copy()
        without[own.gamma] = without[own.rho] = 0
        gain = domain.objective.value(fitted) - domain.objective.value(without)
        if 2 * gain * size / domain.objective.weight < (len(domain.z) + 1) * np.log(size):
            names.append(name)
    return names


def n_heaped(sample: Sample) -> int:
    """The rows at whichever end of the outcome has more, or 0 if they are few."""

    def gather(block: Block) -> Sums:
        counts = np.ones(len(block.y)) if block.counts is None else block.counts
        return [sample.basis.fitted @ block.x + block.y], [counts]

    y, counts = map(np.concatenate, sample.blocks.total(gather))
    rounding = 1e-12 * np.abs(y).max()
    heap = max(counts[np.abs(y - end) <= rounding].sum() for end in (y.min(), y.max()))
    return int(heap) if heap >= max(_HEAP_ROWS, _HEAP_SHARE * counts.sum()) else 0


def _information_scale(sample: Sample) -> tuple[float, float]:
    """What turns the objective into a log-likelihood of independent rows, and how many rows.

    A row with sampling weight w that is in m domains enters v = mw times. Differences in the
    objective are then about Σv²/Σv times too large, and the rows are worth (Σv)²/Σv².
    """
    total, squares = sample.blocks.total(_entries)
    return total / squares, total**2 / squares


def _entries(block: Block) -> Sums:
    weights, squares = entry_weights(block, block.members)
    return weights.sum(), squares.sum()
