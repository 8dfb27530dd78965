"""Time openecon or StatsPAI on one job. This runs in the peers' own environment."""

import json
import sys
import warnings

import numpy as np
import pandas as pd
from timing import timed


def openecon_fit(job, data):
    import openecon

    keywords = {
        "data": data,
        "y": job["y"],
        "x": job["x"],
        "select": job["select"],
        "select_x": job["z"],
        "categorical": job["factors"] or None,
        "cluster": job["cluster"],
    }
    if job["model"] == "heckprobit":
        result = openecon.heckprobit(**keywords)
    else:
        result = openecon.heckman(**keywords, method="ml" if job["method"] == "mle" else "twostep")
    first = next(c for c in result.coefficients if c.term == job["x"][0])
    return first.estimate, first.std_error


def statspai_fit(job, data):
    import statspai

    x, z = job["x"], job["z"]
    for factor in job["factors"]:
        dummies = pd.get_dummies(data[factor], prefix=factor, drop_first=True, dtype=float)
        data = pd.concat([data, dummies], axis=1)
        x, z = (
            [c for c in side if c != factor] + list(dummies) * (factor in side) for side in (x, z)
        )
    result = statspai.heckman(
        data, job["y"], x, job["select"], z, method=job["method"], cluster=job["cluster"]
    )
    first = result.detail.set_index("variable").loc[job["x"][0]]
    return first["coefficient"], first["se"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, job, path = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]
    data = pd.DataFrame(dict(np.load(path)))
    fit = {"openecon": openecon_fit, "StatsPAI": statspai_fit}[peer]
    __import__(peer.lower())
    seconds, (estimate, error) = timed(lambda: fit(job, data))
    print(seconds, estimate, error)
