"""What the studies share: seeded parallel trials, and where their tables go."""

import argparse
import contextlib
import warnings
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

import heckselect as hs

RESULTS = Path(__file__).parent / "results"


def parser(description, trials):
    """The options that every study takes."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--trials", type=int, default=trials, help="default: %(default)s")
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--jobs", type=int, default=-1, help="processes; default: all cores")
    options.add_argument("--out", type=Path, default=RESULTS, help="folder for the tables")
    options.add_argument("--scheduler", help="run on the Dask cluster at this address")
    return options


def run_trials(trial, args, label, *arguments):
    """`trial(rng, *arguments)` for each trial. The label and the seed decide the draws."""
    seeds = np.random.SeedSequence([args.seed, *label.encode()]).spawn(args.trials)
    jobs = (delayed(trial)(np.random.default_rng(seed), *arguments) for seed in seeds)
    with contextlib.ExitStack() as stack:
        if args.scheduler:
            from distributed import Client

            client = stack.enter_context(Client(args.scheduler))
            stack.enter_context(parallel_config("dask", client=client))
        results = Parallel(args.jobs, return_as="generator")(jobs)
        return list(tqdm(results, label, total=args.trials, leave=False))


def recorded_fit(model, **options):
    """The fit, and the text of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", hs.HeckselectWarning)
        return model.fit(**options), [str(warning.message) for warning in caught]


def save_table(table, args, name):
    """Print a data frame, and write it as CSV."""
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / f"{name}.csv", float_format="%.4g")
    print(table.to_string(float_format="{:.3f}".format), end="\n\n")
