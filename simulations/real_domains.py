"""Natural domains: fit some of a data set's groups, and predict one that was held out.

Each figure is the held-out squared error over that of least squares, or over that of a probit
where the outcome is whether y is above its 70th percentile.
"""

import pandas as pd
import statsmodels.formula.api as smf
from real_data import GROUPED, standardised, terms
from study import parser, recorded_fit, run_trials, save_table

import heckselect as hs

N_GROUPS, MOST_ROWS = 5, 6000
FAMILIES = {
    "continuous": ("y", hs.heckman, lambda *given: smf.ols(*given).fit()),
    "binary": ("high", hs.heckprobit, lambda *given: smf.probit(*given).fit(disp=False)),
}
METHODS = {
    "continuous": (None, "mle", "sequential", "twostep"),
    "binary": (None, "mle"),
}


def largest_groups(rng, regression):
    table = standardised(regression)
    table = table[table["group"].isin(table["group"].value_counts().index[:N_GROUPS])]
    table = table.sample(min(MOST_ROWS, len(table)), random_state=rng)
    return table.assign(high=1.0 * (table["y"] > table["y"].quantile(0.7)))


def held_out_ratios(train, test, kind):
    """A fit that is refused has no ratio."""
    (y, build, plain), x = FAMILIES[kind], terms(train)
    baseline = ((test[y] - plain(f"{y} ~ {x}", train).predict(test)) ** 2).mean()
    model = build(f"{y} ~ {x} | C(group) ~ {x}", train)
    for method in METHODS[kind]:
        record = {"outcome": kind, "fit": method or "default"}
        try:
            result = recorded_fit(model, method=method)[0]
        except hs.HeckselectError:
            yield record | {"refused": True}
            continue
        ratio = ((test[y] - result.predict(test)) ** 2).mean() / baseline
        yield record | {"ratio": ratio, "truncated": result.likelihood == "truncated"}


def trial(rng, regression):
    table = largest_groups(rng, regression)
    return [
        {"data": regression.name} | record
        for group, test in table.groupby("group")
        for kind in FAMILIES
        for record in held_out_ratios(table[table["group"] != group], test, kind)
    ]


def main(argv=None):
    args = parser(__doc__, trials=2).parse_args(argv)
    records = pd.DataFrame(
        record
        for regression in GROUPED
        for found in run_trials(trial, args, regression.name, regression)
        for record in found
    ).reindex(columns=["outcome", "fit", "data", "ratio", "truncated", "refused"])
    keys = ["outcome", "fit"]
    by_data = records.groupby([*keys, "data"], sort=False)["ratio"].mean()
    table = by_data.groupby(keys, sort=False).agg(["mean", "median", "max"])
    flags = records.set_index(keys)[["truncated", "refused"]].eq(True).groupby(keys)
    save_table(table.join(flags.size().rename("fits")).join(flags.sum()), args, "real_domains")


if __name__ == "__main__":
    main()
