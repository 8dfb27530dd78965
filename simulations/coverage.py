"""Bias, standard errors and the coverage of 95% intervals, for every outcome and method."""

import itertools
import warnings

import numpy as np
import pandas as pd
from study import parser, run_trials, save_table

import heckselect as hs

MODELS = {
    "continuous": hs.heckman,
    "binary": hs.heckprobit,
    "ordered": hs.heckoprobit,
    "multinomial": hs.heckmprobit,
}
# Each domain's ρ is the design's times this.
RHO_PATTERN = np.array([1, -0.75, 0.5, 1, -1])
ALL_DESIGNS = list(itertools.product((1, 0), (1, 2, 5), (0.2, 0.8)))
# As (excluded variables, domains, ρ). The discrete outcomes cost more, so they run fewer.
DESIGNS = {
    "continuous": ALL_DESIGNS,
    "binary": [(1, 1, 0.2), (1, 1, 0.8), (1, 2, 0.8), (1, 5, 0.2), (0, 1, 0.8)],
    "ordered": [(1, 1, 0.2), (1, 1, 0.8), (1, 2, 0.8), (0, 1, 0.8)],
    "multinomial": [(1, 1, 0.3), (1, 2, 0.6)],
}


def methods(outcome):
    return ["mle", "sequential", "twostep"][: 3 if outcome == "continuous" else 2]


def draw(outcome, design, rows, seed):
    n_excluded, n_domains, rho = design
    rho = rho * RHO_PATTERN[:n_domains]
    return hs.simulate.domains(
        rows, n_domains, outcome=outcome, rho=rho, n_excluded=n_excluded, seed=seed
    )


def trial(rng, outcome, design, rows):
    """(methods, parameters, [estimate, standard error, lower, upper])."""
    warnings.simplefilter("ignore", hs.HeckselectWarning)
    drawn = draw(outcome, design, rows, rng)
    model = MODELS[outcome](drawn.formula, drawn.data)
    fits = [model.fit(method) for method in methods(outcome)]
    return np.array([np.column_stack([res.params, res.bse, res.conf_int()]) for res in fits])


def summarize(results, truth):
    """An interval that does not exist, as on the boundary, counts as a miss."""
    estimate, error, lower, upper = results.transpose(2, 0, 1)
    table = {
        "truth": truth,
        "bias": estimate.mean(axis=0) - truth,
        "spread": estimate.std(axis=0, ddof=1),
        "se": np.nanmean(error, axis=0),
        "coverage": ((lower <= truth.to_numpy()) & (truth.to_numpy() <= upper)).mean(axis=0),
        "no_interval": np.isnan(error).mean(axis=0),
    }
    return pd.DataFrame(table).loc[~truth.index.str.startswith("selection")]


def main():
    options = parser(__doc__, trials=2000)
    options.add_argument("--outcome", choices=MODELS, default="continuous")
    options.add_argument("--rows", type=int, default=5000)
    args, tables = options.parse_args(), {}
    for design in DESIGNS[args.outcome]:
        label = f"{args.outcome} {design}"
        results = np.array(run_trials(trial, args, label, args.outcome, design, args.rows))
        truth = draw(args.outcome, design, 1, 0).params
        for i, method in enumerate(methods(args.outcome)):
            tables[(*design, method)] = summarize(results[:, i], truth)
    table = pd.concat(tables, names=["excluded", "domains", "rho", "method", "parameter"])
    save_table(table, args, f"coverage_{args.outcome}")
    table["se/spread"], table["bias/spread"] = (table[c] / table["spread"] for c in ("se", "bias"))
    ranges = table.groupby("excluded")[["coverage", "se/spread", "bias/spread", "no_interval"]]
    print(ranges.agg(["min", "max"]).to_string(float_format="%.3f"))


if __name__ == "__main__":
    main()
