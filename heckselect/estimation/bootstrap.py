"""The bootstrap, over rows or clusters. A replicate is the same blocks with other weights."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from heckselect.blocks import Block, LocalBlocks, Sums, numerics
from heckselect.errors import HeckselectError, check_count
from heckselect.estimation.covariance import Clusters
from heckselect.estimation.estimate import Estimate
from heckselect.estimation.methods import estimate
from heckselect.estimation.options import FitOptions
from heckselect.estimation.report import statuses
from heckselect.estimation.scales import to_reported
from heckselect.sample import Sample
from heckselect.types import Floats

_WORTH_PROCESSES = 3.0  # seconds; starting them takes about one
_CHUNKS = 40
_TOLERATED_FAILURES = 0.05


@dataclass(frozen=True)
class Bootstrap:
    """One row of parameters and λs per replicate. A failed replicate's row is NaN."""

    replicates: Floats
    n_on_boundary: int
    seed: int

    @property
    def usable(self) -> Floats:
        return self.replicates[~np.isnan(self.replicates[:, 0])]

    @property
    def covariance(self) -> Floats:
        return np.cov(self.usable.T)

    @property
    def n_failed(self) -> int:
        return len(self.replicates) - len(self.usable)

    @property
    def is_doubtful(self) -> bool:
        return self.n_failed > _TOLERATED_FAILURES * len(self.replicates)

    def describe(self) -> str:
        text = f"Bootstrap: {len(self.replicates):,} replicates with seed {self.seed}"
        if self.n_on_boundary:
            text += f", {self.n_on_boundary:,} of them with a correlation at its bound"
        return (
            text + f"; {self.n_failed:,} failed" + " and were left out" * bool(self.n_failed) + "."
        )


def bootstrap(
    sample: Sample,
    found: Estimate,
    options: FitOptions,
    clusters: Clusters | None,
    keywords: Mapping[str, Any],
    progress: bool,
) -> Bootstrap:
    """Each replicate has a seed of its own, so the number of workers changes nothing."""
    from joblib import Parallel, delayed, effective_n_jobs
    from tqdm import tqdm

    reps, seed = keywords.get("reps", 1000), keywords.get("seed", 0)
    n_jobs = keywords.get("n_jobs")
    check_count("reps", reps, least=2)
    check_count("seed", seed, least=0)
    if n_jobs not in (None, -1):
        check_count("n_jobs", n_jobs, least=1)
    if not found.converged:
        raise HeckselectError("The fit did not converge, so there is no estimate to bootstrap.")
    values, jacobian = to_reported(sample, found.theta, found.ancillary)
    if options.method == "mle":  # the replicates follow this maximum, if there are several
        options = replace(options, start=values[: sample.layout.size], check=False, search="local")
    lacking = _undetermined(statuses(sample.layout, found, jacobian))
    run = partial(_replicates, replace(sample, pilot=None), options, clusters, lacking, seed)

    started = time.perf_counter()
    results = run([0, 1])
    if not isinstance(sample.blocks, LocalBlocks):  # each pass is spread out already
        n_jobs = n_jobs or 1
    elif n_jobs is None and effective_n_jobs(None) == 1:  # no joblib.parallel_config is active
        n_jobs = -1 if (time.perf_counter() - started) * reps / 2 > _WORTH_PROCESSES else 1
    chunks = np.array_split(np.arange(2, reps), _CHUNKS)
    jobs = (delayed(run)(chunk.tolist()) for chunk in chunks if len(chunk))
    with tqdm(
        desc="Bootstrap", total=reps, initial=2, delay=1, disable=not progress, leave=False
    ) as bar:
        for done in Parallel(n_jobs, return_as="generator")(jobs):
            results += done
            bar.update(len(done))

    failed = np.full(len(values), np.nan)
    replicates = np.array([failed if result is None else result[0] for result in results])
    outcome = Bootstrap(replicates, sum(result[1] for result in results if result), seed)
    if 2 * outcome.n_failed > reps or len(outcome.usable) < 2:
        raise HeckselectError(
            f"{outcome.n_failed:,} of {reps:,} bootstrap replicates failed. A rare level or a "
            'small domain is often absent from a resample. Merge it, or use cov_type="HC0".'
        )
    return outcome


@numerics
def _replicates(
    sample: Sample,
    options: FitOptions,
    clusters: Clusters | None,
    lacking: set[int],
    seed: int,
    numbers: list[int],
) -> list[tuple[Floats, bool] | None]:
    """Each replicate's values and whether it is on the boundary, or None if it failed."""
    (sizes,) = sample.blocks.total(_block_size)
    results: list[tuple[Floats, bool] | None] = []
    for number in numbers:
        resample = _resample(sample, clusters, dict(sizes), [seed, number])
        try:
            found = estimate(resample, options) if resample.totals.weights.all() else None
        except HeckselectError:
            found = None
        if found is None or not found.converged:
            results.append(None)
            continue
        values, jacobian = to_reported(resample, found.theta, found.ancillary)
        is_sound = _undetermined(statuses(sample.layout, found, jacobian)) <= lacking
        results.append((values, bool(found.ancillary.on_boundary)) if is_sound else None)
    return results


def _undetermined(status: dict[int, str]) -> set[int]:
    return {position for position, label in status.items() if label == "undetermined"}


def _resample(
    sample: Sample, clusters: Clusters | None, sizes: dict[int, float], seed: list[int]
) -> Sample:
    rng = np.random.default_rng(seed)
    if clusters is not None:
        draws = np.bincount(
            rng.integers(clusters.size, size=clusters.size), minlength=clusters.size
        )
        return sample.with_blocks(sample.blocks.apply(partial(_by_cluster, clusters, draws)))
    # First how many rows each block gives, then which: together, one multinomial draw.
    total = sum(sizes.values())
    shares = dict(
        zip(sizes, rng.multinomial(int(total), [n / total for n in sizes.values()]), strict=True)
    )
    return sample.with_blocks(sample.blocks.apply(partial(_by_row, shares, seed)))


def _block_size(block: Block) -> Sums:
    size = len(block.positions) if block.counts is None else block.counts.sum()
    return ([(block.number, size)],)


def _by_cluster(clusters: Clusters, draws: Floats, block: Block) -> Block:
    return _recounted(
        block, draws[clusters.codes(block)] * (1.0 if block.counts is None else block.counts)
    )


def _by_row(shares: dict[int, int], seed: list[int], block: Block) -> Block:
    rng, n = np.random.default_rng([*seed, 1 + block.number]), len(block.positions)
    if block.counts is None:
        return _recounted(
            block,
            1.0 * np.bincount(rng.integers(max(n, 1), size=shares[block.number]), minlength=n),
        )
    return _recounted(
        block, 1.0 * rng.multinomial(shares[block.number], block.counts / block.counts.sum())
    )


def _recounted(block: Block, counts: Floats) -> Block:
    sampling = (
        1.0
        if block.weights is None
        else block.weights / (1 if block.counts is None else block.counts)
    )
    return replace(block, weights=counts * sampling, counts=counts)
