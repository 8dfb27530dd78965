"""Data that cannot be fitted is refused with the cause, in every model."""

import re
import subprocess
import sys
import textwrap

import numpy as np
import pandas as pd
import pytest
from input_cases import FORMULA, MODELS, Case, where

import heckselect as hs


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return Case(request.param)


@pytest.mark.parametrize("text", ["1,5", "$3", ".", "n/a", "12%"])
def test_a_number_read_as_text(case, text):
    data = case.data.astype({"z1": object})
    data.loc[7, "z1"] = text
    case.refuses(f"selection equation, `z1` is text: '{re.escape(text)}' .*1 row", data)


def test_ambiguous_columns(case):
    data, dates = case.data, pd.date_range("2020-01-01", periods=360)
    case.refuses(r"whole numbers as text.*C\(years\)", data.astype({"years": str}))
    for values in (dates, dates.astype(str), dates.date):
        case.refuses("`z1` holds dates, such as 2020-01-01", data.assign(z1=values))
    data.loc[5, "g"] = "A "
    case.refuses("differ only by case.*'A '.*'a'", data)
    case.refuses("differ only by case", data, "y ~ x1 | g ~ z1")
    case.refuses("several columns named `x1`", pd.concat([data, data["x1"]], axis=1))


def test_near_collinearity(case):
    data = case.data.assign(total=lambda d: d["x1"] - 2 * d["z1"] + 1e-11 * d["x2"])
    case.refuses(
        "selection equation, `total` is so nearly collinear with `x1`, `z1`",
        data,
        FORMULA + " + total",
    )


def test_samples_that_cannot_be_fitted(case):
    data = case.data.assign(y=lambda d: d["y_full"])
    case.refuses("Complete separation.*`z1`", case.data.assign(z1=lambda d: d["z1"] + 20 * d["s"]))
    case.refuses("No row is selected", data.assign(s=0))
    case.refuses("Every row is selected", data.assign(s=1))
    case.refuses("Every row is selected.*missing s", data.assign(s=data["s"].replace(0, np.nan)))
    case.refuses("outcome `y` is", case.data.assign(y=lambda d: 0 * d["y"] + 1))
    case.refuses("empty", data[:0])
    case.refuses("empty.*missing z1: 360", case.data.assign(z1=np.nan))
    data.loc[:1, "g"] = "tiny"
    case.refuses("domain `tiny`: 2 rows", data, "y ~ x1 | g ~ x1 + z1")


def test_separation_in_a_large_sample():
    data = hs.simulate.domains(200_000, seed=15).data
    data = data.assign(s=data["z1"] > 0, y=data["y_full"].where(data["z1"] > 0))
    with pytest.raises(hs.HeckselectError, match="Complete separation.*`z1`"):
        hs.heckman("y ~ x1 | s ~ x1 + z1", data).fit()


def test_values_that_are_not_finite(case):
    data = case.data
    data.loc[where(data, 1, 3), "years"] = 0
    case.refuses(
        r"`np.log\(years\)` is not finite \(-inf\) on 3 rows", data, "y ~ np.log(years) | s ~ z1"
    )
    data.loc[where(data, 0, 2), "z1"] = np.inf
    case.refuses("selection equation, `z1` is not finite .inf. on 2 rows", data)


def test_bad_weights_and_clusters(case):
    data = case.data.astype({"w": float})
    for value, option, message in [
        (-1, "weights", "negative"),
        (np.nan, "weights", "missing"),
        (0.5, "freq_weights", "not a whole number"),
    ]:
        data.loc[:1, "w"] = value
        case.refuses(f"`w` is {message} on 2 rows", data, **{option: "w"})
    case.refuses("`weights` has 3 values", data, weights=[1, 2, 3])
    case.refuses("another order", data, weights=data["firm"][::-1])
    for groups, message in (np.ones(360), "single cluster"), (data["y"], "missing on"):
        with pytest.raises(hs.HeckselectError, match=message):
            case.clean.model.fit(cov_type="cluster", cov_kwds={"groups": groups})


def test_a_binary_outcome_with_three_values(mroz):
    with pytest.raises(hs.HeckselectError, match="`0`, `1`, `2`.*heckoprobit"):
        hs.heckprobit(
            "kidslt6 ~ educ | inlf ~ age", mroz.assign(kidslt6=mroz["kidslt6"] * mroz["inlf"])
        )


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_what_cannot_be_fitted_is_refused_under_a_memory_cap():
    limit, memory = "limit is 50,000", "more memory than there is"
    cases = [
        ("id | s", limit, "id"),
        ("C(n) | s", limit, "C(n)"),
        ("x1 | id", limit, "id"),
        ("C(a):C(b) | s", limit, "C(a):C(b)"),
        ("x1 | d", memory, "d"),
        ("x1 | a", memory, "a"),
        *((f"{term} | s", memory, term) for term in ("C(n % 20000)", "bs(x1, df=9000)")),
        *(
            (f"{term} | s", limit, term)
            for term in ("bs(x1, df=60000)", "cr(x1, 60000)", "bs(x1, degree=60000)")
        ),
    ]
    code = """
        import resource, sys, numpy as np, heckselect as hs
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        data = hs.simulate.domains(300_000).data.assign(n=np.arange(300_000))
        data["id"] = "p" + data["n"].astype(str)
        data["a"], data["b"], data["d"] = data["n"] % 900, data["n"] % 301, data["n"] % 3000
        for right in sys.argv[1:]:
            try:
                hs.heckman(f"y ~ {right} ~ C(b % 20)", data)
            except hs.HeckselectError as error:
                print(error)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), *(right for right, _, _ in cases)]
    done = subprocess.run(command, capture_output=True, text=True)
    for line, (_, cause, term) in zip(done.stdout.splitlines(), cases, strict=True):
        assert f"{cause}: `{term}` makes" in line


def test_a_spline_with_more_columns_than_rows(case):
    case.refuses(r"too few rows.*`bs\(x1, df=500\)`", case.data, "y ~ bs(x1, df=500) | s ~ z1")


def test_a_filler_under_one_of_three_labels(case):
    data = case.data.assign(y=lambda d: d["y"].fillna(0))
    data["answer"] = np.where(data["s"] == 1, "yes", np.where(data.index % 3, "no", "refused"))
    case.refuses('answer == "yes"', data, "y ~ x1 | answer ~ z1")
