"""Neural indices: how often intervals for σ and ρ cover, and the error in f against ERM's.

    python simulations/neural.py coverage
    python simulations/neural.py strong one-step --trials 20

Each case writes neural_<case>.csv. Fits take the defaults, unless the case says otherwise.
"""

import time
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from study import parser, run_trials, save_table

from heckselect import HeckselectWarning
from heckselect.neural.folds import assign_folds
from heckselect.neural.model import heckneural
from heckselect.neural.objective import joint_losses
from heckselect.neural.options import Settings
from heckselect.neural.stages import Stages
from heckselect.neural.training import Stage

ROWS = 20_000
# How a multinomial domain's correlation is spread over the classes: sum 0, and length 1.
SPREAD = np.array([-1, 2, -1]) / 6**0.5


@dataclass(frozen=True)
class Case:
    rho: tuple[float, float] = (0.8, 0.8)
    outcome: str = "continuous"
    n_idle: int = 0  # inputs of both networks that bear on nothing
    keeps_unselected: bool = True
    has_exclusion: bool = True
    with_erm: bool = False
    options: dict = field(default_factory=dict)
    draws_of: str | None = None  # the case whose samples this one shares


CASES = {
    "coverage": Case((0.8, -0.4)),
    "strong": Case(with_erm=True),
    "strong-negative": Case((-0.8, -0.8), with_erm=True),
    "one-step": Case(options={"method": "mle"}, draws_of="strong"),
    "one-fold": Case(options={"folds": 1}, draws_of="strong"),
    "idle-inputs": Case(n_idle=12, with_erm=True),
    "no-exclusion": Case(has_exclusion=False, with_erm=True),
    "no-unselected": Case(keeps_unselected=False, with_erm=True, draws_of="strong"),
    "binary": Case(outcome="binary", with_erm=True),
    "multinomial": Case(outcome="multinomial", with_erm=True),
}


def covariates(rng, case):
    names = ["x1", "x2", "x3", *(f"idle{j}" for j in range(case.n_idle)), "z"]
    d = pd.DataFrame(rng.standard_normal((ROWS, len(names))), columns=names)
    return d if case.has_exclusion else d.assign(z=d.x3)


def true_f(d, case):
    """One row per outcome index."""
    f = [np.sin(1.5 * d.x1) + 0.4 * (d.x2**2 - 1) + 0.5 * d.x1 * d.x3]
    if case.outcome == "multinomial":
        f.append(np.tanh(2 * d.x3) - 0.5 * d.x1 * d.x2)
    return np.array(f)


def true_g(d):
    return {
        "A": -0.5 + np.tanh(1.5 * d.x1) + 0.3 * d.x2 * d.x3 + d.z + 0.15 * d.z**2,
        "B": -0.8 - 0.6 * d.x2 + 0.7 * np.cos(1.5 * d.x3) - 1.5 * np.tanh(0.6 * d.z + 0.3 * d.x1),
    }


def draw(rng, case):
    """A sample, and the true `params`. The domains overlap, and leave some rows unselected."""
    d = covariates(rng, case)
    f, truth = true_f(d, case), np.array(case.rho)
    if case.outcome == "multinomial":
        errors = rng.standard_normal((3, ROWS))
        y, u = (np.pad(f, ((1, 0), (0, 0))) + errors).argmax(axis=0), SPREAD @ errors
        truth = np.outer(truth, SPREAD[1:]).ravel()
    elif case.outcome == "binary":
        y = f[0] + (u := rng.standard_normal(ROWS)) > 0
    else:
        y, truth = f[0] + (u := rng.standard_normal(ROWS)), np.r_[1, truth]
    for (name, g), rho in zip(true_g(d).items(), case.rho, strict=True):
        d[name] = g + rho * u + np.sqrt(1 - rho**2) * rng.standard_normal(ROWS) > 0
    d["y"] = np.where(d.A | d.B, y, np.nan)
    return d if case.keeps_unselected else d.dropna(), truth


def formula(case):
    shared = " + ".join(["x1", "x2", "x3", *(f"idle{j}" for j in range(case.n_idle))])
    return f"y ~ {shared} | A + B ~ {shared}" + " + z" * case.has_exclusion


def erm_index(model, new, rng):
    """f from the same networks, folds and training, with the outcome's loss alone."""
    torch.manual_seed(0)
    settings = Settings(folds=5, device="cpu", progress=False)
    folds = assign_folds(model.dataset.rows, settings.folds, None, rng)
    stages = Stages(model, folds, settings, torch.device("cpu"))
    outcome, y, network = model.sample.family, torch.tensor(stages.y), stages.networks[0]

    def losses(rows, folds, f):
        # With σ = 1 and ρ = 0 this is least squares, or the ordinary probit, plus a constant.
        rows, by_index = rows.repeat(len(f)), f.transpose(0, 1).flatten(1)
        g = torch.zeros(1, len(rows))
        fixed = torch.zeros(len(outcome.shared)), torch.zeros(1, len(by_index))
        return joint_losses(outcome, by_index, g, y[rows], g.long(), *fixed).view(len(f), -1)

    stages.trainer(
        Stage("ERM", [network], stages.sources[:1], None, losses, stages.rows[0])
    ).train()
    scaling = stages.scalings[0]
    f = network(scaling.tensor(scaling.design.bind(new))).mean(dim=0).detach().double()
    return stages.center + stages.spread * f.numpy()


def trial(rng, case):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", HeckselectWarning)  # a flagged fit counts as not covering
    (data, truth), new = draw(rng, case), covariates(rng, case)
    model, start = heckneural(formula(case), data, case.outcome), time.process_time()
    res = model.fit(device="cpu", progress=False, **case.options)
    seconds, bounds = time.process_time() - start, res.conf_int()

    def error(f):
        """The root mean square error of E[y | x], or of the probabilities, over the population."""
        found, true = (model.sample.family.population(v, None) for v in (f, true_f(new, case)))
        return np.sqrt(np.mean((found - true) ** 2))

    return pd.DataFrame(
        {
            "truth": truth,
            "estimate": res.params,
            "std_err": res.bse,
            "coverage": (bounds[0] < truth) & (truth < bounds[1]),
            "flagged": res.bse.isna() | (not res.converged),
            "error_f": error(np.atleast_2d(res.predict(new, "linear").to_numpy().T)),
            "error_f_erm": error(erm_index(model, new, rng)) if case.with_erm else np.nan,
            "seconds": seconds,
        }
    )


def main():
    options = parser(__doc__.splitlines()[0], trials=200)
    options.add_argument("cases", nargs="+", choices=CASES)
    args = options.parse_args()
    for name in args.cases:
        case = CASES[name]
        trials = pd.concat(run_trials(trial, args, case.draws_of or name, case))
        by_parameter = trials.groupby(level=0, sort=False)
        table = by_parameter.mean().rename_axis("parameter").assign(trials=args.trials)
        table.insert(2, "spread", by_parameter.estimate.std())
        print(name)
        save_table(table, args, f"neural_{name.replace('-', '_')}")


if __name__ == "__main__":
    main()
