"""Time one job here and in each peer, check that the answers agree, and print the table."""

import argparse
import math
import sys
from pathlib import Path

import pandas as pd
from peers import Answer, run_peer
from timing import timed

import heckselect as hs

RESULTS = Path(__file__).parent / "results"


def parser(description, with_peers=True):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--out", type=Path, default=RESULTS, help="folder for the tables")
    if with_peers:
        options.add_argument("--peers", help="the Python that has openecon and StatsPAI")
        options.add_argument("--timeout", type=float, default=60, help="seconds a peer may take")
        options.add_argument("--skip", nargs="+", default=[], help="peers, or such as StatsPAI:mle")
    return options


def our_answer(job, build):
    """From data in memory to standard errors. `build` makes the model."""
    options = {"cov_type": "cluster", "cov_kwds": {"groups": job.cluster}} if job.cluster else {}

    def fit():
        res = build().fit(job.method, **options)
        return res.params, res.bse

    seconds, (params, errors) = timed(fit)
    slope = f"outcome.{job.x[0]}"
    return Answer(seconds, params.get(slope, math.nan), errors.get(slope, math.nan))


def by_formula(job, data, formula=None):
    return our_answer(job, lambda: getattr(hs, job.model)(formula or job.formula, data))


def peer_times(job, data, ours, args, skip=()):
    """Seconds for each peer that gives our answer. Any other outcome is printed."""
    times = {}
    for peer in job.peers if args.peers else []:
        if {peer, f"{peer}:{job.method}"} & {*skip, *args.skip}:
            continue
        answer = run_peer(peer, job, data, args.peers, args.timeout)
        if isinstance(answer, Answer):
            gap = max(abs(answer.estimate - ours.estimate), abs(answer.error - ours.error))
            if gap < 0.01 * ours.error:
                times[peer] = answer.seconds
                continue
            answer = f"disagrees: {answer} against our {ours}"
        print(f"{peer}, {job.model} {job.method}, {len(data):,} rows: {answer}", file=sys.stderr)
    return times


def show(rows, name, args):
    table = pd.DataFrame(rows)
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / f"{name}.csv", index=False, float_format="%.4g")
    print(table.to_string(index=False, float_format="%.2f", na_rep="-"))
