"""Every public call of every model, as a multiple of that model's own default fit."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from compare import parser

import heckselect as hs


def draw(n, **keywords):
    drawn = hs.simulate.domains(n, n_regressors=6, n_excluded=2, seed=11, **keywords)
    rows = np.arange(n)
    return drawn, drawn.data.assign(g=rows % 5, id=rows // 4, year=rows % 4, w=1 + rows % 3)


def plain(build, n, **keywords):
    drawn, data = draw(n, **keywords)
    return lambda: build(drawn.formula, data, **drawn.options).fit()


def treatment(build, n):
    drawn, data = draw(n)
    data["y"] = data["y_full"] + data["s"]
    return lambda: build(drawn.formula, data).fit()


def lee_bounds(n):
    _, data = draw(n)
    data["d"] = data["z1"] > 0
    return lambda: hs.leebounds("y ~ d", data)


def instruments(n):
    drawn, data = draw(n)
    data["e"] = data["x6"] + np.sin(9 * data["x1"])
    return lambda: hs.heckman(drawn.formula.replace("x6 |", "[e ~ x6] |"), data).fit()


def survey(n):
    drawn, data = draw(n)
    design = {"strata": "year", "psu": data["id"] // 10}
    return lambda: hs.heckman(drawn.formula, data, weights="w").fit(
        cov_type="survey", cov_kwds=design
    )


def reference(n):
    drawn, data = draw(n)
    selected, others = data[: n // 2].query("s == 1"), data[n // 2 :]
    return lambda: hs.heckman(
        drawn.formula, selected, reference=others, population_size=n // 2
    ).fit()


def random_effects(n):
    drawn = hs.simulate.panel(n // 4, n_periods=4, seed=11)
    data = drawn.data.assign(g=np.arange(n) % 5)
    return lambda: hs.heckpanel(drawn.formula, data, "id", "year", effects="random").fit()


# From a number of rows to a function that builds and fits the model.
MODELS = {
    "heckman": partial(plain, hs.heckman),
    "3 domains": partial(plain, hs.heckman, n_domains=3),
    "survey": survey,
    "reference": reference,
    "frank": partial(plain, hs.heckman, copula="frank"),
    "t errors": partial(plain, hs.heckman, errors="t"),
    "probit": partial(plain, hs.heckprobit, outcome="binary"),
    "ordered": partial(plain, hs.heckoprobit, outcome="ordered"),
    "multinomial": partial(plain, hs.heckmprobit, outcome="multinomial"),
    "poisson": partial(plain, hs.heckpoisson, outcome="poisson"),
    "negbin": partial(plain, hs.hecknegbin, outcome="negbin"),
    "negbin, rho equation": partial(plain, hs.hecknegbin, outcome="negbin", rho_slope=0.3),
    "interval": partial(plain, hs.heckinterval, outcome="interval"),
    "treat": partial(treatment, hs.hecktreat),
    "switch": partial(treatment, hs.heckswitch),
    "lee": lee_bounds,
    "instruments": instruments,
    "panel": partial(plain, partial(hs.heckpanel, entity="id", time="year")),
    "random effects": random_effects,
    "network": partial(plain, hs.heckneural),
    "binary network": partial(plain, partial(hs.heckneural, outcome="binary"), outcome="binary"),
}


def drawn_plot(plot, res):
    plot(res).figure.canvas.draw()
    plt.close("all")


def calls(res, folder):
    """In the order of use, since a result keeps what `summary` has computed."""
    found = {"summary": res.summary, "table": lambda: hs.table([res]).as_text()}
    if not hasattr(res, "predict"):  # Lee's bounds
        return found
    is_treatment = isinstance(res, hs.TreatmentResults)
    among = {"which": "treated", "treatment": 1} if is_treatment else {"which": "conditional"}
    found |= {
        "diagnostics": res.diagnostics,
        "compare_uncorrected": res.compare_uncorrected,
        "predict": lambda: res.predict(**among),
        "get_prediction": lambda: res.get_prediction(**among),
        "get_margeff": lambda: res.get_margeff(**among),
        "average by group": lambda: res.average(by="g"),
        "influence": res.influence,
        "quantile_residuals": res.quantile_residuals,
        "profile of 5": lambda: res.profile_rho(np.linspace(0.1, 0.5, 5)),
        "one imputation": lambda: res.impute(1),
        "wald_test_terms": res.wald_test_terms,
        "save and load": lambda: (res.save(folder / "fit"), hs.load(folder / "fit")),
        "plots.overlap": partial(drawn_plot, hs.plots.overlap, res),
        "plots.qq": partial(drawn_plot, hs.plots.qq, res),
    }
    if is_treatment:
        found["treatment_effects"] = res.treatment_effects
        found["marginal effect"] = res.marginal_treatment_effect
    return found


def seconds(call):
    """Of the processor, so that the ratios do not depend on the number of threads."""
    start = time.process_time()
    try:
        call()
    except hs.HeckselectError:  # this model has no such call
        return np.nan
    return time.process_time() - start


def multiples(name, n, folder):
    fit = MODELS[name](n)
    start = time.process_time()
    res = fit()
    unit = time.process_time() - start
    ratios = {call: seconds(own) / unit for call, own in calls(res, folder).items()}
    return pd.Series({"fit, in ms": 1000 * unit} | ratios)


def main():
    options = parser(__doc__, with_peers=False)
    options.add_argument("--rows", type=int, nargs="+", default=[3000, 200_000])
    options.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args = options.parse_args()
    warnings.simplefilter("ignore", hs.HeckselectWarning)
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models:  # a first call also imports what it needs
            multiples(name, 1000, Path(folder))
        for n in args.rows:
            by_model = {name: multiples(name, n, Path(folder)) for name in args.models}
            table = pd.concat(by_model, axis=1)
            print(f"{n:,} rows\n{table.to_string(float_format='%.1f', na_rep='')}\n", flush=True)


if __name__ == "__main__":
    main()
