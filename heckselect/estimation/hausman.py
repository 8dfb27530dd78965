"""Compare maximum likelihood with the two-step estimator, in Hausman's way.

Both are consistent if the errors are normal. If the outcome's error is skewed or its variance
moves, the likelihood takes that for selection and the two-step does not. The test is on each
λ = ρσ. Its variance is that of the difference of the two estimators' influence functions, so it
is never negative, and it holds under weights and clusters.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtri

from heckselect.blocks import Block
from heckselect.errors import HeckselectError
from heckselect.estimation.chi_squared import ChiSquared
from heckselect.estimation.covariance import Clusters, influence_map, score_variance
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.probit import fit_probits
from heckselect.estimation.scales import to_reported
from heckselect.estimation.twostep import mills_regression, twostep_estimate
from heckselect.numerics.newton import MAX_ITERATIONS, TOLERANCE
from heckselect.sample import Sample
from heckselect.types import Floats

LEVEL = 0.01


@dataclass(frozen=True)
class Disagreement:
    test: ChiSquared
    twostep: Floats  # its parameters and λs, as reported


def disagreement(
    sample: Sample, likelihood: Estimate, lambda_errors: Floats, clusters: Clusters | None
) -> Disagreement | None:
    """None unless the test rejects. `lambda_errors` are the likelihood's, as reported."""
    try:
        if not _may_differ(sample, likelihood, lambda_errors / sample.outcome_scale):
            return None
        twostep = twostep_estimate(sample, fit_probits(sample, TOLERANCE, MAX_ITERATIONS))
    except HeckselectError:  # the two-step has no estimate to compare with
        return None
    fits, lambdas = (likelihood, twostep), slice(sample.layout.size, None)
    (ours, our_jacobian), (theirs, their_jacobian) = (
        to_reported(sample, fit.theta, fit.ancillary) for fit in fits
    )
    maps = (
        our_jacobian[lambdas] @ influence_map(likelihood),
        their_jacobian[lambdas] @ influence_map(twostep),
    )
    variance = score_variance(sample, partial(_influence_gap, fits, maps), clusters)
    if not (twostep.converged and np.isfinite(variance).all()):
        return None
    gap = (ours - theirs)[lambdas]
    solved, _, df, _ = np.linalg.lstsq(variance, gap, rcond=1e-9)
    test = ChiSquared("Hausman test", float(gap @ solved), int(df))
    return Disagreement(test, theirs) if test.pvalue < LEVEL else None


def _may_differ(sample: Sample, likelihood: Estimate, errors: Floats) -> bool:
    """A rough statistic from one pass, which spares most sound fits the two-step's probits.

    Near ρ = 0 the two estimators coincide, and the test would notice gaps too small to matter.
    So the gap's standard deviation is taken as at least half of the likelihood's error.
    """
    regression = mills_regression(sample, sample.layout.split(likelihood.theta)[1])
    gap = regression.lambdas() - likelihood.ancillary.values[-len(errors) :]
    theirs = regression.lambda_variances(sample.totals.counts[2:].sum())
    variances = np.maximum(theirs - errors**2, 0.25 * errors**2)
    return bool(np.nansum(gap**2 / variances) > 0.5 * chdtri(len(gap), LEVEL))


def _influence_gap(
    fits: tuple[Estimate, Estimate], maps: tuple[Floats, Floats], block: Block
) -> Floats:
    return maps[0] @ fits[0].scores(block) - maps[1] @ fits[1].scores(block)
