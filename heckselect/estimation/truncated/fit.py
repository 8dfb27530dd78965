"""The truncated estimator."""

from heckselect.errors import HeckselectError
from heckselect.estimation.climb import climb, likelihood_estimate
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.options import FitOptions
from heckselect.estimation.scales import to_free
from heckselect.sample import Sample


def truncated_estimate(sample: Sample, options: FitOptions) -> Estimate:
    if options.start is None or options.check:
        raise HeckselectError("The truncated likelihood needs `start_params` and check=False.")
    start = to_free(sample, options.start)
    return likelihood_estimate(sample, climb(sample, start, maxiter=options.maxiter))
