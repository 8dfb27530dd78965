"""One domain with 10 outcome and 12 selection regressors, beside gretl, openecon and StatsPAI."""

import math
import tracemalloc

from compare import by_formula, our_answer, parser, peer_times, show
from peers import Job

import heckselect as hs

X = [f"x{j}" for j in range(1, 11)]
Z = [*X, "z1", "z2"]
JOBS = {
    "mle": Job(X, Z),
    "twostep": Job(X, Z, method="twostep"),
    "probit": Job(X, Z, model="heckprobit"),
}
# A peer this many times slower than the fastest is not run on larger data.
HOPELESS = 20


def by_arrays(job, data):
    x, z = (
        data.assign(const=1.0)[["const", *side]].to_numpy().copy("C") for side in (job.x, job.z)
    )
    arrays = data[job.y].to_numpy(), x, data[job.select].to_numpy(), z
    model = {"heckman": hs.Heckman, "heckprobit": hs.HeckmanProbit}[job.model]
    return our_answer(job, lambda: model(*arrays))


def peak_memory(job, data):
    """Beyond the caller's data, as a multiple of the two design matrices."""
    tracemalloc.start()
    getattr(hs, job.model)(job.formula, data).fit(job.method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / (8 * len(data) * (len(job.x) + len(job.z) + 2))


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    options.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args, rows = options.parse_args(), []
    for name in args.jobs:
        job, hopeless = JOBS[name], set()
        for n in args.rows:
            outcome = "binary" if name == "probit" else "continuous"
            data = hs.simulate.domains(n, outcome=outcome, n_regressors=10, n_excluded=2).data
            ours, arrays = by_formula(job, data), by_arrays(job, data)
            times = peer_times(job, data, ours, args, hopeless)
            fastest = min(times.values(), default=math.nan)
            hopeless |= {peer for peer, seconds in times.items() if seconds > HOPELESS * fastest}
            times = {"formula": ours.seconds, "arrays": arrays.seconds} | times
            rows.append(
                {"job": name, "rows": n}
                | {
                    "formula ratio": fastest / ours.seconds,
                    "arrays ratio": fastest / arrays.seconds,
                }
                | {"memory": peak_memory(job, data)}
                | {f"{who} ms": 1000 * seconds for who, seconds in times.items()}
            )
    show(rows, "core", args)


if __name__ == "__main__":
    main()
