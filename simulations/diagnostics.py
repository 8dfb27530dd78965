"""How often the tests of normality and of no selection reject, at the 5% level."""

import warnings

import numpy as np
import pandas as pd
from coverage import MODELS
from study import parser, run_trials, save_table

import heckselect as hs

# As (outcome, domains, method, ρ, shape of the outcome's error, shape of the selection's).
NULLS = [
    ("continuous", 1, "mle", 0.0, "normal", "normal"),
    ("continuous", 1, "mle", 0.6, "normal", "normal"),
    ("continuous", 1, "twostep", 0.0, "normal", "normal"),
    ("continuous", 3, "mle", 0.0, "normal", "normal"),
    ("continuous", 3, "sequential", 0.6, "normal", "normal"),
    ("binary", 1, "mle", 0.0, "normal", "normal"),
    ("ordered", 2, "mle", 0.0, "normal", "normal"),
]
ALTERNATIVES = [
    ("continuous", 1, "mle", 0.2, "normal", "normal"),
    ("continuous", 1, "mle", 0.4, "skewed", "normal"),
    ("continuous", 1, "mle", 0.4, "t5", "normal"),
    ("continuous", 1, "mle", 0.4, "normal", "skewed"),
    ("binary", 1, "mle", 0.4, "skewed", "normal"),
    ("ordered", 2, "mle", 0.4, "skewed", "normal"),
]


def errors(shape, rng, size):
    """With mean 0 and variance 1."""
    if shape == "skewed":
        return (rng.gamma(2, size=size) - 2) / 2**0.5
    return rng.standard_t(5, size) * 0.6**0.5 if shape == "t5" else rng.standard_normal(size)


def trial(rng, rows, outcome, n_domains, method, rho, outcome_shape, selection_shape):
    warnings.simplefilter("ignore", hs.HeckselectWarning)
    x, z = rng.standard_normal((2, rows))
    u = errors(outcome_shape, rng, rows)
    eta = rho * u + (1 - rho**2) ** 0.5 * errors(selection_shape, rng, (n_domains, rows))
    names = [f"s{k}" for k in range(n_domains)]
    data = pd.DataFrame({"x": x, "z": z})
    for k, name in enumerate(names):
        data[name] = 0.3 - 0.4 * k + 0.5 * x + (-1) ** k * z + eta[k] > 0
    cuts = {"continuous": None, "binary": [0], "ordered": [-0.7, 0.7]}[outcome]
    y = x + u if cuts is None else np.digitize(x + u, cuts)
    data["y"] = np.where(data[names].any(axis=1), y, np.nan)
    res = MODELS[outcome](f"y ~ x | {' + '.join(names)} ~ x + z", data).fit(method)
    p = res.diagnostics().tests["pvalue"]
    short = {
        "Wald test of no": "no selection (Wald)",
        "Likelihood": "no selection (LR)",
        "Moment": "normality",
    }
    return {
        label: p[name] < 0.05
        for start, label in short.items()
        for name in p.index
        if name.startswith(start)
    }


def main():
    options = parser(__doc__, trials=2000)
    options.add_argument("--rows", type=int, default=2000)
    args, rates = options.parse_args(), {}
    for designs, trials in (NULLS, args.trials), (ALTERNATIVES, max(args.trials // 5, 1)):
        args.trials = trials
        for design in designs:
            rates[design] = pd.DataFrame(
                run_trials(trial, args, str(design), args.rows, *design)
            ).mean()
    names = ["outcome", "domains", "method", "rho", "outcome error", "selection error"]
    save_table(pd.concat(rates, names=names).unstack(sort=False), args, "diagnostics")


if __name__ == "__main__":
    main()
