"""Hard samples: every fit must end at a true maximum, flagged, or refused with the cause."""

import re
import time
import warnings

import numpy as np
import pandas as pd
from coverage import MODELS
from plain_likelihood import PlainLikelihood
from study import parser, run_trials, save_table

import heckselect as hs

SHARES = {"continuous": 0.4, "binary": 0.27, "ordered": 0.27, "multinomial": 0.06}
CAUSES = {
    "complete separation": "Complete separation",
    "too few rows": "[Tt]oo few rows",
    "nothing or everything selected": "No row is|Every row is",
    "a nearly collinear column": "collinear",
    "an outcome that does not vary": "^The outcome",
}
FAULTS = ["not a maximum", "unflagged NaN", "leaked warning", "other exception"]


def hard_sample(rng):
    """A sample whose true model stays known, whatever is done to its columns."""
    outcome = rng.choice(list(SHARES), p=list(SHARES.values()))
    n = int(np.exp(rng.uniform(np.log(30), np.log(500))))
    rho = rng.choice(
        [rng.uniform(-0.9, 0.9), rng.choice([-1, 1]) * rng.uniform(0.9, 0.99)], p=[0.7, 0.3]
    )
    share, n_excluded = rng.uniform(0.02, 0.98), int(rng.random() > 0.3)
    drawn = hs.simulate.domains(
        n, outcome=outcome, rho=rho, share=share, n_excluded=n_excluded, seed=rng
    )
    data, truth = drawn.data, drawn.params
    x, z = ["x1", "x2"], ["x1", "x2", "z1"][: 2 + n_excluded]
    extra = {}  # columns whose true coefficients are zero
    if rng.random() < 0.25:
        extra["twin"] = data["x1"] + 10 ** rng.uniform(-6, -1) * rng.standard_normal(n)
    if rng.random() < 0.25:
        extra["rare"] = 1.0 * (rng.permutation(n) < rng.integers(1, 8))
    if rng.random() < 0.25:
        extra["wild"] = rng.standard_normal(n) * np.where(np.arange(n), 1, 10 ** rng.uniform(1, 4))
    data, x, z = data.assign(**extra), x + list(extra), z + list(extra)
    units = {name: 10 ** rng.uniform(-9, 9) for name in z if rng.random() < 0.4}
    if outcome == "continuous" and rng.random() < 0.4:
        units["y"] = 10 ** rng.uniform(-9, 9)
    for name, unit in units.items():
        data[name] *= unit
        truth[truth.index.str.endswith(name)] /= unit
    truth[truth.index.str.match("outcome|sigma")] *= units.get("y", 1)
    return outcome, data, x, z, truth


def cause(error):
    return next((name for name, words in CAUSES.items() if re.search(words, str(error))), error)


def our_ending(outcome, data, formula):
    """How maximum likelihood ends, and the fit. The other methods must not misbehave either."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ending, fits = None, []
        for method in ("mle", "twostep", "sequential", None):
            try:
                fits.append(res := MODELS[outcome](formula, data).fit(method))
                res.summary().as_text()
                res.predict(which="conditional")
            except hs.HeckselectError as error:
                ending = ending or (None if fits else f"refused: {cause(error)}")
            except Exception:
                return "other exception", None
    if any(not issubclass(warning.category, hs.HeckselectWarning) for warning in caught):
        return "leaked warning", None
    for res in fits:
        lacking = res.bse.index[~(res.bse > 0) | ~np.isfinite(res.params + res.bse)]
        if res.converged and not set(lacking) <= set(res.flags):
            return "unflagged NaN", None
    if ending:
        return ending, None
    flags = set(fits[0].flags.values())
    if not fits[0].converged:
        return "not converged", fits[0]
    return "boundary" if "boundary" in flags else "undetermined" if flags else "maximum", fits[0]


def trial(rng):
    outcome, data, x, z, truth = hard_sample(rng)
    started = time.process_time()
    ending, res = our_ending(outcome, data, f"y ~ {' + '.join(x)} | s ~ {' + '.join(z)}")
    seconds = time.process_time() - started
    selected, constant = data["s"].to_numpy() == 1, ["Intercept"] * (outcome != "ordered")
    x, z, data = constant + x, ["Intercept", *z], data.assign(Intercept=1.0)
    for parameter in res.omitted if res else ():
        equation, column = parameter.split(".")
        if equation == "selection":
            z = [name for name in z if name != column]
        else:
            x = [name for name in x if name != column]
    n_levels = {"continuous": selected.sum(), "binary": 2}.get(outcome, 3)
    by_scipy = False
    if data["y"].nunique() != n_levels or selected.sum() <= len(x):
        ending += " (a class is absent)" * (ending == "maximum")
    else:
        labels = {"multinomial": ["outcome[1]", "outcome[2]"]}.get(outcome, ["outcome"])
        names = [f"{label}.{name}" for label in labels for name in x] + [
            f"selection.{name}" for name in z
        ]
        names += [name for name in truth.index if "." not in name]
        with np.errstate(all="ignore"):
            plain = PlainLikelihood(
                outcome, data["y"].to_numpy(), data[x].to_numpy(), selected, data[z].to_numpy()
            )
            if (
                ending == "maximum"
                and not plain.distance_from_maximum(plain.theta(res.params))[0] < 0.01
            ):
                ending = "not a maximum"
            full_rank = all(
                np.linalg.matrix_rank(m / np.abs(m).max(axis=0).clip(1e-300)) == m.shape[1]
                for m in (
                    data.loc[selected, x].assign(Intercept=1.0).to_numpy(),
                    data[z].to_numpy(),
                )
            )
            by_scipy = full_rank and plain.finds_interior_maximum(
                plain.theta(truth.reindex(names, fill_value=0))
            )
    return {"outcome": outcome, "ending": ending, "by_scipy": by_scipy, "seconds": seconds}


def main():
    args = parser(__doc__, trials=5000).parse_args()
    results = pd.DataFrame(run_trials(trial, args, "stress"))
    save_table(pd.crosstab(results["ending"], results["outcome"], margins=True), args, "stress")
    ours = results.loc[results["by_scipy"], "ending"] == "maximum"
    print(
        f"SciPy finds an interior maximum in {len(ours)} samples, and we do in {ours.mean():.2%}."
    )
    print(f"The slowest sample took {results['seconds'].max():.1f} s for all the methods.")
    faults = results["ending"].isin(FAULTS) | (
        results["by_scipy"] & (results["ending"] != "maximum")
    )
    print(results[faults].to_string())


if __name__ == "__main__":
    main()
