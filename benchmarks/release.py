"""The time of this code's fits over that of an earlier release's, in alternating processes."""

import argparse
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
from timing import timed

ROWS = (1000, 10_000, 100_000, 1_000_000)
FITS = {
    "maximum likelihood": ("heckman", "continuous", "mle"),
    "two-step": ("heckman", "continuous", "twostep"),
    "binary outcome": ("heckprobit", "binary", "mle"),
    "ordered outcome": ("heckoprobit", "ordered", "mle"),
}
N_SAMPLES = 5


def seconds(model, outcome, method, n, seed):
    import heckselect as hs  # whichever is first on this process's path

    drawn = hs.simulate.domains(n, outcome=outcome, n_regressors=10, n_excluded=2, seed=seed)
    return timed(lambda: getattr(hs, model)(drawn.formula, drawn.data).fit(method).bse, 0.15)[0]


def in_a_process(source, seed):
    environment = os.environ | {"PYTHONPATH": str(source)}
    printed = subprocess.check_output([sys.executable, __file__, f"--seed={seed}"], env=environment)
    return pd.DataFrame(json.loads(printed), ROWS)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("release", nargs="?", help="a checkout of it")
    options.add_argument("--seed", type=int, default=0, help="with no release, time this sample")
    args = options.parse_args()
    if args.release is None:
        warnings.simplefilter("ignore")
        times = {name: [seconds(*fit, n, args.seed) for n in ROWS] for name, fit in FITS.items()}
        print(json.dumps(times))
        return
    here = Path(__file__).resolve().parent.parent
    ratios = pd.concat(
        in_a_process(here, seed) / in_a_process(args.release, seed) for seed in range(N_SAMPLES)
    )
    print(ratios.groupby(level=0).agg(["median", "max"]).rename_axis("rows").round(2).to_string())


if __name__ == "__main__":
    main()
