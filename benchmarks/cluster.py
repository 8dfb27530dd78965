"""Fit Parquet files that are larger than the memory of two Dask workers, and kill one of them."""

import os
import signal
import tempfile
import threading
import time
from pathlib import Path

import dask.dataframe as dd
from compare import parser, show
from distributed import Client, LocalCluster

import heckselect as hs

ROWS_PER_FILE = 500_000


def peak_megabytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1000


def main():
    options = parser(__doc__, with_peers=False)
    options.add_argument("--rows", type=int, default=30_000_000)
    args = options.parse_args()
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(args.rows // ROWS_PER_FILE):
            drawn = hs.simulate.domains(ROWS_PER_FILE, n_regressors=10, n_excluded=2, seed=number)
            drawn.data.to_parquet(
                f"{folder}/{number:04}.parquet", compression=None, use_dictionary=False
            )
        with LocalCluster(dashboard_address=None, **workers) as cluster, Client(cluster) as client:
            start = time.perf_counter()
            model = hs.heckman(drawn.formula, dd.read_parquet(folder))
            res, seconds = model.fit("mle"), time.perf_counter() - start
            peaks = client.run(peak_megabytes).values()
            victim = min(client.run(os.getpid).values())
            threading.Timer(seconds / 6, os.kill, (victim, signal.SIGKILL)).start()
            again = model.fit("mle")
            row = {
                "rows": res.nobs,
                "seconds": seconds,
                "worker MB": max(peaks),
                "client MB": peak_megabytes(),
                "largest z against the truth": ((res.params - drawn.params) / res.bse).abs().max(),
                "worker died": victim not in client.run(os.getpid).values(),
                "same bits": again.params.equals(res.params) and again.bse.equals(res.bse),
            }
    show([row], "cluster", args)


if __name__ == "__main__":
    main()
