"""The default's 95% intervals where the textbook's are too short, with normal errors.

One design has no excluded variable. The other has a dummy for each person of a short panel.
"""

import itertools

import numpy as np
import pandas as pd
from study import parser, recorded_fit, run_trials, save_table

import heckselect as hs

N_PERSONS, N_PERIODS = 400, 5
PANEL_SHARE = 5  # its fits are slow, so it runs this many times fewer trials


def drawn(rng, n, rho, strength, effects=0.0):
    """y = 1 + x + u, selected where 0.3 + x + strength · z + η > 0."""
    x, z, u, v = rng.standard_normal((4, n))
    selected = 0.3 + x + strength * z + rho * u + np.sqrt(1 - rho**2) * v > 0
    y = np.where(selected, 1 + x + effects + u, np.nan)
    return pd.DataFrame({"y": y, "x": x, "z": z, "s": selected})


def coverage(model, named_method, rho):
    """An interval that does not exist counts as a miss."""
    truth, covers = pd.Series({"outcome.x": 1, "sigma": 1, "rho": rho}), {}
    for fit, method in {"default": None, named_method: named_method}.items():
        bounds = recorded_fit(model, method=method)[0].conf_int().loc[truth.index]
        covers[fit] = (bounds[0] <= truth) & (truth <= bounds[1])
    return pd.concat(covers, names=["fit"])


def no_exclusion(rng, n, rho):
    return coverage(hs.heckman("y ~ x | s ~ x", drawn(rng, n, rho, 0)), "mle", rho)


def person_dummies(rng, strength, rho):
    person = np.repeat(np.arange(N_PERSONS), N_PERIODS)
    effects = rng.standard_normal(N_PERSONS)[person]
    data = drawn(rng, len(person), rho, strength, effects).assign(person=person)
    model = hs.heckman(f"y ~ x + C(person) | s ~ x{' + z' if strength else ''}", data)
    return coverage(model, "twostep" if strength else "mle", rho)


def table(trial, args, designs, names):
    rates = {
        design: pd.DataFrame(run_trials(trial, args, f"{trial.__name__} {design}", *design)).mean()
        for design in designs
    }
    return pd.concat(rates, names=names).unstack(sort=False)


def main(argv=None):
    args = parser(__doc__, trials=1000).parse_args(argv)
    designs = itertools.product((500, 2000), (0.0, 0.5))
    save_table(
        table(no_exclusion, args, designs, ["rows", "true rho"]), args, "default_no_exclusion"
    )
    args.trials = max(args.trials // PANEL_SHARE, 1)
    designs = itertools.product((1, 0), (0.0, 0.5))
    save_table(
        table(person_dummies, args, designs, ["excluded", "true rho"]), args, "default_dummies"
    )


if __name__ == "__main__":
    main()
