"""What the default fit's own checks cost, as a multiple of the estimator that it ends with."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from timing import timed

import heckselect as hs

sys.path.append(str(Path(__file__).parent.parent / "simulations"))
from real_data import REGRESSIONS, standardised, terms

SHAPES = ((100_000, 2), (100_000, 5), (2000, 20), (20_000, 20))


def with_domains(rng, table, n, n_domains):
    """n rows, each in the domain that it favours. That depends on the regressors and the error."""
    rows = table.sample(n, replace=True, random_state=rng, ignore_index=True)
    drivers = rows.filter(regex=r"^(x\d|e$)").to_numpy()
    appeal = drivers @ rng.normal(0, 0.3, (drivers.shape[1], n_domains)).clip(-0.4, 0.4)
    noise = rng.normal(0, 0.01, n)  # so that repeated rows make no heap
    domain = (appeal + rng.gumbel(size=appeal.shape)).argmax(axis=1)
    return rows.assign(y=rows["y"] + noise, domain=domain)


def normal_errors(rng):
    table = pd.DataFrame(
        rng.standard_normal((200_000, 6)), columns=["e", *(f"x{j}" for j in range(5))]
    )
    return table.assign(y=table.sum(axis=1))


def ratio(formula, data, named):
    """None if the default does not end with the named estimator."""
    default, result = timed(lambda: hs.heckman(formula, data).fit(), 0.1)
    if result.method != named:
        return None
    return default / timed(lambda: hs.heckman(formula, data).fit(named), 0.1)[0]


def main():
    warnings.simplefilter("ignore", hs.HeckselectWarning)
    rng = np.random.default_rng(0)
    tables = {regression.name: standardised(regression) for regression in REGRESSIONS}
    ratios = {}
    for name, table in (tables | {"normal errors": normal_errors(rng)}).items():
        formula = f"y ~ {terms(table)} | C(domain) ~ {terms(table)}"
        ratios[name] = {
            shape: ratio(formula, with_domains(rng, table, *shape), "pooled") for shape in SHAPES
        }
    found = pd.DataFrame(ratios, dtype=float).T.rename_axis(columns=["rows", "domains"])
    print("A default fit that ends as pooled, over the pooled fit alone")
    print(found.round(1), found.agg(["count", "median", "max"]).round(1), sep="\n\n")

    print("\nWith no excluded variable: the default fit, which tests normality, over the MLE")
    for n in (2000, 100_000, 1_000_000):
        drawn = hs.simulate.domains(n, n_regressors=10, n_excluded=0)
        print(f"{n:>9,} rows: {ratio(drawn.formula, drawn.data, 'mle'):.1f}")


if __name__ == "__main__":
    main()
