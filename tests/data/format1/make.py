"""How the files beside this one were made, with heckselect 0.1.0. See ../README.md."""

import json

import numpy as np
import pandas as pd
from stored_models import FOLDER, extractor, hinge, inputs, observed  # noqa: F401

import heckselect as hs

N = 600
edges, names, kink = np.array([-np.inf, 0, 1, np.inf]), {"a": 1, "b": 4, "ç": 2}, 0.25
start = pd.Timestamp("2020-07-01")


def sample(outcome="continuous", n_domains=1):
    data = hs.simulate.domains(N, n_domains, outcome=outcome, seed=1).data
    rng = np.random.default_rng(2)
    return data.assign(
        s=data.filter(regex="^s").iloc[:, 0],
        u=rng.random(N),
        v=np.where(rng.random(N) < 0.2, np.nan, rng.random(N)),
        k=rng.integers(0, 4, N),
        n=rng.integers(1, 4, N),
        g=rng.choice(["a", "b", "ç"], N),
        job=rng.choice(["Head cook", "cook's mate", "Nurse", "night nurse"], N),
        grade=pd.Categorical.from_codes(rng.integers(0, 3, N), ["low", "mid", "high"], True),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 700, N), unit="D"),
    )


def fits():
    data, plain = sample(), "y ~ x1 + g | s ~ x1 + z1"

    def with_terms(terms):
        return hs.heckman(f"y ~ x1 + {terms} | s ~ x1 + z1", data).fit("mle")

    model = hs.heckman(plain, data)
    for method in ("mle", "twostep", "sequential"):
        yield method, model.fit(method)
    yield "fixed_rho", model.fit("mle", fix_rho=0.3)
    yield "bootstrap", model.fit("mle", "bootstrap", {"reps": 50, "n_jobs": 1})
    weighted = hs.heckman(plain, data, weights="u", freq_weights="n")
    yield "clustered", weighted.fit("mle", "cluster", {"groups": np.arange(N) // 5})
    yield "binary", hs.heckprobit(plain, sample("binary")).fit("mle")
    yield "ordered", hs.heckoprobit(plain, sample("ordered")).fit("mle")
    modes = sample("multinomial")
    modes["y"] = modes["y"].map({0: "bus", 1: "car", 2: "walk"})
    yield "multinomial", hs.heckmprobit("y ~ x1 | s ~ x1 + z1", modes).fit("mle")
    three = sample(n_domains=3)
    yield "domains", hs.heckman("y ~ x1 | s1 + s2 + s3 ~ x1 + z1", three).fit("mle")
    sim = hs.simulate.domains(3000, 2, seed=1)
    truncated = hs.heckman(sim.formula, sim.data.dropna(), likelihood="truncated")
    yield "truncated", truncated.fit("mle", check=False)
    always = data.query("k > 0 or s == 1")
    yield "flagged", hs.heckman(plain + " + I(k == 0)", always).fit("mle")
    x, z = inputs("arrays", data)
    yield "arrays", hs.Heckman(data["y"], x, data["s"], z).fit("mle")
    yield (
        "splines",
        with_terms(
            "bs(x2, df=4) + cr(z1, df=3, constraints='center') "
            "+ cc(u, df=3, constraints='center') + standardize(k):center(n)"
        ),
    )
    yield "tensor", with_terms("te(cr(x2, df=3), cc(u, df=3), constraints='center')")
    yield (
        "contrasts",
        with_terms(
            "C(g, Sum) + C(k, Poly) + C(n, Treatment(2)):u + C(grade, Helmert) + C(job, Diff)"
        ),
    )
    yield (
        "own",
        with_terms(
            "hinge(x2, kink) + pd.cut(z1, edges) + g.map(names) + I(day > start)"
            " + np.sin(np.pi * u)"
        ),
    )
    yield (
        "methods",
        with_terms(
            "v.fillna(v.median()) + v.isna()"
            " + x2.clip(x2.quantile(0.1), upper=x2.mean() + x2.std())"
            " + job.str.lower().str.contains('cook|chef') + g.isin(['a']) + grade.cat.codes"
            " + C(day.dt.year) + np.where(k > 1, np.log1p(u), 0) + u.between(0.2, 0.5).astype(int)"
        ),
    )
    neural = hs.heckneural("y ~ x1 + g | s1 + s2 ~ x1 + z1", three, hidden=(4,))
    yield "neural", neural.fit(folds=2, patience=2)
    x, z = inputs("neural_extractor", data)
    own = hs.NeuralHeckman(data["y"], x, data["s"], z, extractor=extractor())
    yield "neural_extractor", own.fit(folds=2, patience=2, learning_rate=0.05)


if __name__ == "__main__":
    columns = ["x1", "x2", "z1", "u", "v", "k", "n", "g", "job", "grade", "day"]
    sample()[columns].head(6).round({"x1": 3, "x2": 3, "z1": 3, "u": 3, "v": 3}).to_csv(
        FOLDER / "rows.csv", index=False
    )
    for name, res in fits():
        res.save(FOLDER / f"{name}.heck")
        expected = json.dumps(observed(name, res), ensure_ascii=False)
        (FOLDER / f"{name}.json").write_text(expected + "\n", encoding="utf-8")
