"""Factors with many levels, and the other calls that can take far longer than a fit."""

import time
import tracemalloc
import warnings

import numpy as np
from compare import parser, show
from timing import timed

import heckselect as hs


def with_factor(n, n_levels):
    """The formula and the data, with a factor in both equations that matters in each."""
    drawn = hs.simulate.domains(n, n_regressors=10, n_excluded=2, seed=4)
    rng = np.random.default_rng(5)
    level = rng.integers(n_levels, size=n)
    data = drawn.data.assign(level=level, y=drawn.data["y"] + rng.normal(size=n_levels)[level])
    return drawn.formula.replace(" |", " + C(level) |") + " + C(level)", data


def fit(n, n_levels, method):
    formula, data = with_factor(n, n_levels)
    seconds = timed(lambda: hs.heckman(formula, data).fit(method).bse, 1)[0]
    tracemalloc.start()
    hs.heckman(formula, data).fit(method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    case = {"rows": n, "levels": n_levels, "method": method or "default"}
    return case | {"seconds": seconds, "peak MB": peak / 1e6}


def in_fits(what, fit_once, follow):
    """The first call after a fit, as a multiple of the fit."""
    seconds, result = timed(fit_once)
    started = time.perf_counter()
    follow(result)
    return {
        "what": what,
        "fit seconds": seconds,
        "in fits": (time.perf_counter() - started) / seconds,
    }


def what_follows():
    formula, data = with_factor(60_000, 300)
    for which in ("population", "conditional"):
        yield in_fits(
            f"{which} effects of 300 levels",
            lambda: hs.heckman(formula, data).fit("mle"),
            lambda res, which=which: res.get_margeff(which, variables="level"),
        )
    classes = hs.simulate.domains(5000, outcome="multinomial", n_classes=6, seed=6)
    yield in_fits(
        "summary with six classes",
        lambda: hs.heckmprobit(classes.formula, classes.data).fit(),
        lambda res: res.summary(),
    )
    domain = hs.simulate.domains(4000, rho=0.8, seed=7)
    model = hs.heckman(domain.formula, domain.data.dropna(), likelihood="truncated")
    yield in_fits(
        "100 bootstrap replicates of a truncated fit",
        model.fit,
        lambda res: res.model.fit(cov_type="bootstrap", cov_kwds={"reps": 100, "n_jobs": 1}),
    )


def main():
    args = parser(__doc__, with_peers=False).parse_args()
    warnings.simplefilter("ignore", hs.HeckselectWarning)  # some levels are always selected
    sizes = (60_000, 1000), (30_000, 3000)
    show([fit(*size, method) for size in sizes for method in (None, "mle")], "levels", args)
    show(list(what_follows()), "what_follows", args)


if __name__ == "__main__":
    main()
