"""Real outcomes with planted selection, and the truncated check on plain random samples of them.

A data set's complete rows are the population, and its least-squares fit is the truth. Errors are
those of the intercept, which is the population's mean, in residual standard deviations.
"""

import itertools

import numpy as np
import pandas as pd
from real_data import FURTHER_REGRESSIONS, REGRESSIONS, standardised, terms
from scipy.special import ndtri
from study import parser, recorded_fit, run_trials, save_table

import heckselect as hs

ROWS = (1000, 4000)
STRENGTHS = (1.0, 0.4)  # of the excluded variable
# ρ, and what it multiplies: the residual's normal score, or the residual itself.
DEPENDENCE = ((0.0, "score"), (0.5, "score"), (-0.5, "score"), (0.5, "residual"))
METHODS = {"default": None, "maximum likelihood": "mle"}
# Keywords for the model, and for its fit.
FAMILIES = {
    "two-step": ({}, {"method": "twostep"}),
    "series, 3 terms": ({}, {"method": "twostep", "series": 3}),
    "normal": ({}, {"method": "mle"}),
    "t": ({"errors": "t"}, {}),
    "logistic": ({"margin": "logistic"}, {}),
    "sinh-arcsinh": ({"margin": "sinh-arcsinh"}, {}),
    "frank": ({"copula": "frank"}, {}),
    "plackett": ({"copula": "plackett"}, {}),
    **{f"clayton{turn}": ({"copula": f"clayton{turn}"}, {}) for turn in ("", 90, 180, 270)},
    "sigma equation": ({"sigma": True}, {}),
    "t, sigma equation": ({"errors": "t", "sigma": True}, {}),
    "sinh-arcsinh, sigma equation": ({"margin": "sinh-arcsinh", "sigma": True}, {}),
}
CHECKED_ROWS = (300, 500, 1000, 2000)
WRONG = 0.5


def planted(rng, population, n, strength, rho, through):
    """Selected where 0.3 + a x₁ + c z + ρe + √(1 − ρ²) v > 0. a is 0.4, or 1 if c is 0."""
    scores = ndtri((population["e"].rank() - 0.5) / len(population))
    rows = population.assign(score=scores, residual=population["e"])
    rows = rows.sample(n, replace=True, random_state=rng, ignore_index=True)
    z, v = rng.standard_normal((2, n))
    index = 0.3 + (0.4 if strength else 1) * rows["x1"] + strength * z
    selected = index + rho * rows[through] + np.sqrt(1 - rho**2) * v > 0
    return rows.assign(z=z, s=selected, y=rows["y"].where(selected))


def all_records(trial, args, regressions, *arguments, prefix=""):
    """The prefix gives a study its own draws."""
    return pd.DataFrame(
        record
        for own in regressions
        for records in run_trials(trial, args, prefix + own.name, own, *arguments)
        for record in records
    )


def planted_trial(rng, regression, strengths):
    population, records = standardised(regression), []
    x, truth = terms(population), population["y"].mean()
    for n, strength, (rho, through) in itertools.product(ROWS, strengths, DEPENDENCE):
        data = planted(rng, population, n, strength, rho, through)
        model = hs.heckman(f"y ~ {x} | s ~ {x}{' + z' if strength else ''}", data)
        fits = {name: recorded_fit(model, method=method) for name, method in METHODS.items()}
        fits["least squares"] = recorded_fit(model, fix_rho=0)
        for name, (result, messages) in fits.items():
            lower, upper = result.conf_int().loc["outcome.Intercept"]
            error = result.params["outcome.Intercept"] - truth
            covers = lower <= truth <= upper
            records.append(
                {"fit": name, "error": error, "covers": covers, "warned": bool(messages)}
            )
    return records


def planted_table(args, regressions, strengths):
    records = all_records(planted_trial, args, regressions, strengths)
    records["silent miss"] = ~records["covers"] & ~records["warned"]
    by_fit = records.groupby("fit", sort=False)
    rmse = by_fit["error"].agg(lambda errors: np.sqrt(np.mean(errors**2)))
    table = pd.DataFrame({"samples": by_fit.size(), "rmse": rmse})
    return table.join(by_fit[["covers", "warned", "silent miss"]].mean())


def first_slope(population):
    y = population["y"]
    return np.linalg.lstsq(population.filter(regex=r"^x\d"), y - y.mean())[0][0]


def families_trial(rng, regression):
    """Also the fit with the least BIC, and the range of all the fits' intervals."""
    population, records = standardised(regression), []
    x, truth = terms(population), population["y"].mean()
    slope = first_slope(population)
    for n, strength, (rho, through) in itertools.product(ROWS, STRENGTHS, DEPENDENCE):
        data, own = planted(rng, population, n, strength, rho, through), []
        for name, (keywords, options) in FAMILIES.items():
            keywords = keywords | ({"sigma": f"~ {x}"} if "sigma" in keywords else {})
            model = hs.heckman(f"y ~ {x} | s ~ {x} + z", data, **keywords)
            result, _ = recorded_fit(model, **options)
            table = result.conf_int().assign(estimate=result.params)
            lower, upper, mean = table.reindex(["outcome.Intercept"]).iloc[0] - truth
            slope_lower, slope_upper, estimate = table.loc["outcome.x1"] - slope
            record = {"fit": name, "error": mean, "lower": lower, "upper": upper, "bic": result.bic}
            record |= {"slope error": estimate, "slope covers": slope_lower <= 0 <= slope_upper}
            own.append(record | {"flagged": bool(result.flags) or not result.converged})
        table = pd.DataFrame(own)
        spread = {"lower": table["lower"].min(), "upper": table["upper"].max()}
        records += [*own, own[table["bic"].idxmin()] | {"fit": "least BIC"}]
        records.append({"fit": "all intervals together"} | spread)
    return records


def families_table(args, regressions):
    records = all_records(families_trial, args, regressions)
    is_covered = (records["lower"] <= 0) & (records["upper"] >= 0)
    records["covers"] = is_covered.astype(float).where(
        records["lower"].notna() | records["error"].notna()
    )
    records["width"] = records["upper"] - records["lower"]
    by_fit = records.astype({"slope covers": float, "flagged": float}).groupby("fit", sort=False)
    rmse = by_fit[["error", "slope error"]].agg(lambda errors: np.sqrt((errors**2).mean()))
    table = rmse.set_axis(["rmse", "slope rmse"], axis=1).assign(samples=by_fit.size())
    return table.join(by_fit[["covers", "slope covers", "flagged"]].mean()).join(
        by_fit["width"].median()
    )


def slope_trial(rng, regression):
    """Shuffling the residuals keeps their distribution, and cuts their ties to the regressors."""
    real, records = standardised(regression), []
    shuffled = real.assign(e=rng.permutation(real["e"]))
    shuffled["y"] += shuffled["e"] - real["e"]
    for errors, population in {"real": real, "shuffled": shuffled}.items():
        x, slope = terms(population), first_slope(population)
        for n, strength, (rho, through) in itertools.product(ROWS, STRENGTHS, DEPENDENCE):
            data = planted(rng, population, n, strength, rho, through)
            model = hs.heckman(f"y ~ {x} | s ~ {x} + z", data)
            for covariance, options in {"default": {}, "HC0": {"cov_type": "HC0"}}.items():
                lower, upper = recorded_fit(model, **options)[0].conf_int().loc["outcome.x1"]
                records.append(
                    {"errors": errors, "covariance": covariance, "covers": lower <= slope <= upper}
                )
    return records


def slope_table(args, regressions):
    records = all_records(slope_trial, args, regressions, prefix="slope ")
    by_case = records.groupby(["errors", "covariance"], sort=False)["covers"]
    return by_case.agg(samples="size", covers="mean")


def check_trial(rng, regression):
    """No row is selected on anything, so a pass can only do harm."""
    population, records = standardised(regression), []
    x = terms(population)
    for n in CHECKED_ROWS:
        rows = population.sample(n, replace=True, random_state=rng)
        model = hs.heckman(f"y ~ {x} | ~ {x}", rows, likelihood="truncated")
        try:
            error = recorded_fit(model)[0].params["outcome.Intercept"] - population["y"].mean()
        except hs.SpecificationError:
            error = np.nan
        records.append({"passed": not np.isnan(error), "passed and wrong": abs(error) > WRONG})
    return records


def check_row(args, regressions):
    records = all_records(check_trial, args, regressions, prefix="check ")
    return {"samples": len(records)} | records.mean().to_dict()


def main(argv=None):
    options = parser(__doc__, trials=5)
    options.add_argument("--families", action="store_true", help="try the wider families instead")
    options.add_argument("--slope", action="store_true", help="study the slope's coverage instead")
    args = options.parse_args(argv)
    groups = {"main": REGRESSIONS, "further": FURTHER_REGRESSIONS}
    if args.slope:
        tables = {group: slope_table(args, own) for group, own in groups.items()}
        save_table(pd.concat(tables, names=["data"]), args, "real_errors_slope")
        return
    if args.families:
        tables = {group: families_table(args, own) for group, own in groups.items()}
        save_table(pd.concat(tables, names=["data"]), args, "real_errors_families")
        return
    for name, strengths in {"planted": STRENGTHS, "no_exclusion": (0,)}.items():
        tables = {group: planted_table(args, own, strengths) for group, own in groups.items()}
        save_table(pd.concat(tables, names=["data"]), args, f"real_errors_{name}")
    rows = {group: check_row(args, own) for group, own in groups.items()}
    save_table(pd.DataFrame(rows).T.rename_axis("data"), args, "real_errors_check")


if __name__ == "__main__":
    main()
