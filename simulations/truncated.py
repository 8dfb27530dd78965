"""The truncated fit: whether its search finds the best maximum, whether its intervals cover, and
whether its check refuses data that break its assumptions."""

import argparse

import numpy as np
import pandas as pd
from study import parser, recorded_fit, run_trials, save_table
from table1 import is_refused, outcome_coefficients
from table1_data import BETA, DOMAIN_ROWS, POPULATION, RHO, Population

import heckselect as hs

REACHED = 0.01  # of the objective

# ε, with a variance near 1.
ERRORS = {
    "normal": None,
    "skewed": lambda rng, x: (rng.chisquare(4, len(x)) - 4) / np.sqrt(8),
    "t5": lambda rng, x: rng.standard_t(5, len(x)) * np.sqrt(0.6),
    "rising variance": lambda rng, x: rng.normal(0, np.exp(0.5 * x[:, 1] - 0.25)),
    "U-shaped variance": lambda rng, x: rng.normal(0, np.sqrt(0.5 + 0.5 * x[:, 1] ** 2)),
    "curved mean": lambda rng, x: rng.normal(0.15 * (x[:, 1] ** 2 - 1), 1),
}


def source_sample(population, members, selection_terms):
    """The formula, and the rows of the given domains."""
    frame = population.frame(np.unique(np.concatenate(members)), members)
    outcome, domains = (" + ".join(frame.filter(like=letter)) for letter in "xs")
    return f"y ~ {outcome} | {domains} ~ {' + '.join(selection_terms)}", frame


def selected_sample(population, directions, columns, rng):
    """Table 1's domains along `directions`, and the true parameters."""
    slopes = [rng.normal(5, 3) * np.asarray(direction) for direction in directions]
    members, intercepts = zip(*map(population.domain, slopes), strict=True)
    gamma = np.c_[intercepts, np.array(slopes)[:, columns]].ravel()
    truth = np.r_[BETA[: 1 + population.x.shape[1]], gamma, 1, [RHO] * len(slopes)]
    return *source_sample(population, members, [f"x{j + 1}" for j in columns]), truth


def along_x2(rng, n_domains=2, columns=(1,), **population):
    return selected_sample(Population.draw(rng, **population), [[0, 1]] * n_domains, columns, rng)


def five_covariates(rng, n_directions):
    directions = rng.standard_normal((n_directions, 5))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return selected_sample(Population.draw(rng, 5), np.resize(directions, (2, 5)), range(5), rng)


def excluded_variable(rng):
    """About 5,000 selected rows of one domain, with a variable that moves selection only."""
    simulated = hs.simulate.domains(10_000, rho=RHO, share=0.5, seed=rng)
    return simulated.formula, simulated.data.query("s == 1"), simulated.params.to_numpy()


SOUND = {
    "Table 1": along_x2,
    "x1 in the selection too": lambda rng: along_x2(rng, columns=(0, 1)),
    "five covariates, one direction": lambda rng: five_covariates(rng, 1),
    "five covariates, two directions": lambda rng: five_covariates(rng, 2),
    "Table 1, one domain": lambda rng: along_x2(rng, n_domains=1),
    "excluded variable, 5,000 rows": excluded_variable,
}


def penalised(result, frame):
    """The objective that the fit maximises, from its log-likelihood and its parameters."""
    value = result.llf + 0.5 * np.log1p(-(result.params.filter(like="rho") ** 2)).sum()
    for domain in result.domains:
        tag = f"[{domain}]" * (len(result.domains) > 1)
        intercept, *slopes = gamma = result.params.filter(like=f"selection{tag}.")
        columns = [name.split(".")[1] for name in gamma.index[1:]]
        g = intercept + frame.loc[frame[domain] == 1, columns] @ slopes
        value -= 5 * np.mean(np.minimum(g + 2, 0) ** 2)
    return value


def excess_error(beta, truth):
    """What x'β adds to the population's mean squared error, since x is standard normal."""
    return np.sum((beta - truth[: len(beta)]) ** 2)


def sound_trial(rng, design):
    formula, frame, truth = SOUND[design](rng)
    model = hs.heckman(formula, frame, likelihood="truncated")
    result, messages = recorded_fit(model, check=False)
    from_truth, _ = recorded_fit(model, check=False, start_params=truth)
    lower, upper = result.conf_int().T.to_numpy()
    covers = pd.Series((lower < truth) & (truth < upper), result.params.index)
    return {
        "reached": penalised(result, frame) > penalised(from_truth, frame) - REACHED,
        "converged": result.converged,
        "refused": is_refused(messages),
        "error": 1 + excess_error(outcome_coefficients(result), truth),
        "covers intercept": covers["outcome.Intercept"],
        "covers x1": covers["outcome.x1"],
        "covers x2": covers["outcome.x2"],
        "covers rho": covers.filter(like="rho").mean(),
        "covers sigma": covers["sigma"],
    }


def random_rows(rng, distort):
    population = Population.draw(rng, distort=distort)
    return source_sample(population, [rng.choice(POPULATION, 2 * DOMAIN_ROWS, False)], ["x2"])


def ordered_classes(rng, distort):
    """3,000 random rows, sorted into three classes by an index that holds their error."""
    population = Population.draw(rng, rho=0.5, distort=distort)
    rows, z = np.arange(3 * DOMAIN_ROWS), rng.standard_normal(3 * DOMAIN_ROWS)
    classes = np.digitize(0.5 * population.x[rows, 1] + z + population.eta[rows], [-0.6, 0.6])
    members = [rows[classes == k] for k in range(3)]
    formula, frame = source_sample(population, members, ["x2", "z"])
    return formula, frame.assign(z=z)


SAMPLINGS = {
    "random rows": random_rows,
    "Table 1, rho = 0": lambda rng, distort: along_x2(rng, rho=0, distort=distort),
    "Table 1, rho = 0.8": lambda rng, distort: along_x2(rng, distort=distort),
    "ordered classes": ordered_classes,
}


def unsound_trial(rng, sampling, errors):
    formula, frame, *_ = SAMPLINGS[sampling](rng, ERRORS[errors])
    result, messages = recorded_fit(hs.heckman(formula, frame, likelihood="truncated"), check=False)
    least_squares = np.linalg.lstsq(np.c_[np.ones(len(frame)), frame[["x1", "x2"]]], frame["y"])[0]
    error, baseline = (
        1 + excess_error(beta, BETA) for beta in (outcome_coefficients(result), least_squares)
    )
    return {
        "refused": is_refused(messages),
        "safe": is_refused(messages) or error <= 1.5 * baseline,
        "unchecked error": error,
        "least squares error": baseline,
    }


def means(trial, args, *design):
    return pd.DataFrame(run_trials(trial, args, ", ".join(design), *design)).mean()


def main(argv=None):
    args = parser(__doc__, trials=200).parse_args(argv)
    print("Sound samples: the search, the check, the population error and 95% intervals")
    sound = {design: means(sound_trial, args, design) for design in SOUND}
    save_table(pd.DataFrame(sound).T.rename_axis("design"), args, "truncated_sound")
    other_samples(args)


def other_samples(args):
    """These have half as many trials, since nearly all are refused."""
    print("Other samples. Safe is refused, or an error within 1.5 times that of least squares")
    args = argparse.Namespace(**vars(args) | {"trials": max(args.trials // 2, 1)})
    cases = [(sampling, errors) for sampling in list(SAMPLINGS)[:-1] for errors in ERRORS]
    cases.append(("ordered classes", "normal"))
    cases.remove(("Table 1, rho = 0.8", "normal"))
    unsound = {case: means(unsound_trial, args, *case) for case in cases}
    table = pd.DataFrame(unsound).T.rename_axis(["sampling", "errors"])
    save_table(table, args, "truncated_misspecified")


if __name__ == "__main__":
    main()
