"""Run the estimator that the options name. Maximum likelihood and sequential are here."""

from dataclasses import replace
from functools import partial

import numpy as np

from heckselect.blocks import Block
from heckselect.errors import HeckselectError, listing
from heckselect.estimation.climb import Restriction, climb, likelihood_estimate, outcome_alone
from heckselect.estimation.estimate import (
    Estimate,
    probit_information,
    probit_undetermined,
    side_by_side,
)
from heckselect.estimation.freedom import lost_in_pool, lost_in_selected_rows
from heckselect.estimation.likelihood import chain_rows, domain_terms
from heckselect.estimation.options import FitOptions
from heckselect.estimation.pooled import pooled_estimate
from heckselect.estimation.probit import (
    ROUGH,
    Probits,
    fit_probits,
    is_separated,
    main_columns,
    probit_terms,
)
from heckselect.estimation.scales import outcome_map, to_free
from heckselect.estimation.search import higher_maximum, interior_maximum
from heckselect.estimation.truncated.fit import truncated_estimate
from heckselect.estimation.twostep import mills_regression, start_from_twostep, twostep_estimate
from heckselect.layout import Layout
from heckselect.numerics.newton import MAX_ITERATIONS, TOLERANCE
from heckselect.sample import Sample
from heckselect.types import Floats, Integers

# A pilot that knows each ρ this well lies in the same basin as the whole sample's two-step.
_PILOT_RHO_SPREAD = 0.12
_PILOT_ITERATIONS = 12


def estimate(sample: Sample, options: FitOptions) -> Estimate:
    if sample.truncated:
        return truncated_estimate(sample, options)
    if options.method == "twostep":
        probits = fit_probits(sample, _tolerance(sample), options.maxiter)
        freedom = lost_in_selected_rows(sample, probits.gamma) if options.corrects_freedom else None
        return twostep_estimate(sample, probits, freedom)
    if options.method == "pooled":
        found = pooled_estimate(sample, options, _tolerance(sample))
    else:
        found = (_mle if options.method == "mle" else _sequential)(sample, options)
    if not sample.outcome.is_linear and (found.undetermined is not None or not found.converged):
        _refuse_separated_outcome(sample)
    if not options.corrects_freedom:
        return found
    if options.method == "pooled":
        freedom = lost_in_pool(sample)
    else:
        freedom = lost_in_selected_rows(sample, sample.layout.split(found.theta)[1])
    return replace(found, ancillary=freedom.of_likelihood(found.ancillary), freedom=freedom)


def _mle(sample: Sample, options: FitOptions) -> Estimate:
    restriction = options.restriction(sample.layout)
    start = mle_start(sample, options)
    maximum = climb(
        sample, start, restriction, tolerance=_tolerance(sample), maxiter=options.maxiter
    )
    if options.start is None:
        maximum = interior_maximum(sample, start, maximum, restriction) or maximum
    if options.search == "global":
        maximum = higher_maximum(sample, maximum.x, maximum.value, options) or maximum
    return likelihood_estimate(sample, maximum, restriction)


def _refuse_separated_outcome(sample: Sample) -> None:
    alone, found = outcome_alone(sample)
    if found.value is not None and is_separated(found.value, sample.totals.levels):
        beta = max(alone.layout.split(found.theta)[0], key=np.linalg.norm)
        culprits = main_columns(outcome_map(sample)[0], beta, sample.layout.outcome_columns)
        raise HeckselectError(
            "Complete separation in the outcome equation: the outcome is predicted perfectly, "
            f"mainly by {listing(culprits)}, so there is no finite estimate. Remove terms that "
            "are consequences of the outcome, or use fewer terms."
        )


def _tolerance(sample: Sample) -> float:
    """A seventh digit of the standard errors is not worth a pass over a large sample."""
    return TOLERANCE if sample.pilot is None else 10 * TOLERANCE


def mle_start(sample: Sample, options: FitOptions) -> Floats:
    """The two-step estimate or, from a large sample, the maximum that it leads to on a pilot."""
    if options.start is not None:
        return options.with_fixed_rho(sample.layout, to_free(sample, options.start))
    if (theta := _pilot_maximum(sample, options)) is not None:
        return theta
    return _consistent_start(sample, fit_probits(sample, ROUGH, MAX_ITERATIONS).gamma, options)[0]


def _uncorrected_start(sample: Sample, gamma: Floats, options: FitOptions) -> Floats:
    """No selection, and f = 0: for a continuous outcome, that is least squares."""
    layout, levels = sample.layout, sample.totals.levels
    theta = np.zeros(layout.size)
    theta[layout.gamma] = gamma.ravel()
    theta[layout.shared] = sample.outcome.start_shared(levels / levels.sum())
    return options.with_fixed_rho(layout, theta)


def _consistent_start(sample: Sample, gamma: Floats, options: FitOptions) -> tuple[Floats, float]:
    """A rough two-step or sequential estimate, and the largest standard error of its ρ."""
    layout, n_members = sample.layout, sample.totals.rows[2:].sum()
    if sample.outcome.is_linear and options.fixed_rho is None:
        regression = mills_regression(sample, gamma)
        return start_from_twostep(sample, gamma, regression), regression.rho_spread(n_members)
    frozen = _frozen_selection(layout, options)
    theta = _uncorrected_start(sample, gamma, options)
    # Until β is about right, the slope in ρ points nowhere in particular.
    theta = climb(sample, theta, frozen.fixing(layout.rho), tolerance=10 * ROUGH).x
    found = climb(sample, theta, frozen, tolerance=ROUGH)
    columns = frozen.columns()
    information = columns.T @ found.hessian @ columns * (-sample.totals.rows[0] / sample.weight)
    variances = np.abs(np.linalg.pinv(np.nan_to_num(information), hermitian=True).diagonal())
    return found.x, float(np.sqrt((columns @ variances)[layout.rho].max()))


def _pilot_maximum(sample: Sample, options: FitOptions) -> Floats | None:
    """None unless the pilot's fit is regular and precise. It can miss a rare level."""
    if (pilot := sample.pilot) is None:
        return None
    try:
        probits = fit_probits(pilot, ROUGH, _PILOT_ITERATIONS)
        if not probits.is_regular:
            return None
        theta, spread = _consistent_start(pilot, probits.gamma, options)
    except HeckselectError:
        return None
    if spread > _PILOT_RHO_SPREAD:
        return None
    restriction = options.restriction(sample.layout)
    found = climb(pilot, theta, restriction, tolerance=ROUGH, maxiter=_PILOT_ITERATIONS)
    return found.x if found.is_regular else None


def _frozen_selection(layout: Layout, options: FitOptions) -> Restriction:
    return (options.restriction(layout) or Restriction.none(layout)).fixing(layout.gamma)


def _sequential(sample: Sample, options: FitOptions) -> Estimate:
    """The probits' scores, stacked with the likelihood's score in everything but γ."""
    layout, probits = sample.layout, fit_probits(sample, _tolerance(sample), options.maxiter)
    start = _pilot_maximum(sample, options)
    if start is None:
        start = _consistent_start(sample, probits.gamma, options)[0]
    start[layout.gamma] = probits.gamma.ravel()
    frozen = _frozen_selection(layout, options)
    maximum = climb(sample, start, frozen, tolerance=_tolerance(sample), maxiter=options.maxiter)
    maximum = interior_maximum(sample, start, maximum, frozen) or maximum
    return replace(
        likelihood_estimate(sample, maximum, options.restriction(layout)),
        scores=partial(_sequential_scores, layout, maximum.x),
        moments=partial(_sequential_moments, layout, probits, maximum.hessian),
        converged=maximum.converged and all(fit.converged for fit in probits.fits),
        undetermined=side_by_side(maximum.undetermined, probit_undetermined(layout, probits)),
    )


def _sequential_scores(layout: Layout, theta: Floats, block: Block) -> Floats:
    def by_index(k: int) -> tuple[slice | Integers, Floats, Floats]:
        rows, joint, _ = domain_terms(layout, False, theta, block, k, order=1)
        return rows, joint.first, probit_terms(layout.split(theta)[1][k], block, k)[1]

    return chain_rows(layout, block, by_index)


def _sequential_moments(
    layout: Layout, probits: Probits, hessian: Floats, by_model: bool
) -> tuple[Floats, Floats | None]:
    """Given selection the second score has mean zero, so the two steps' are uncorrelated."""
    information = probit_information(layout, probits)
    jacobian = -hessian
    jacobian[layout.gamma] = information[layout.gamma]
    if not by_model:
        return jacobian, None
    variance = jacobian.copy()
    variance[:, layout.gamma] = information[:, layout.gamma]
    return jacobian, variance
