"""A model that cannot be held is refused by name, and a sparse one that can is fitted."""

import subprocess
import sys

import numpy as np
import pytest

import heckselect as hs

UNDER_A_CAP = """
import resource, sys, numpy as np, heckselect as hs
data = hs.simulate.domains(300_000).data.assign(n=np.arange(300_000))
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
for call in sys.argv[1:]:
    try:
        print(eval(call))
    except hs.HeckselectError as error:
        print(error)
"""
LIMIT, MEMORY = "limit is 50,000: ", "more memory than there is: "
CASES = {
    'hs.heckman("y ~ C(n % 9000) | s ~ z1", data, likelihood="truncated")': MEMORY
    + "`C(n % 9000)`",
    'hs.heckmprobit("I(n % 7) ~ C(n % 4000) | s ~ z1", data)': MEMORY + "`C(n % 4000)` makes",
    'hs.heckman("y ~ C(n % 9000) + I(n % 2) | s ~ z1", data)': MEMORY + "the outcome equation has",
    'hs.heckman("y ~ C(n) | s ~ z1", data)': LIMIT + "`C(n)` makes",
    'hs.heckman("y ~ C(n % 40000) | s ~ z1", data)': MEMORY + "`C(n % 40000)` makes",
    'hs.heckman("y ~ C(n % 3000, Sum) | s ~ z1", data)': MEMORY + "`C(n % 3000, Sum)` makes",
    'hs.heckman("y ~ x1 | C(n % 20000) ~ z1", data)': MEMORY + "`C(n % 20000)` makes",
    'hs.heckman("y ~ x1 | C(n % 2000) ~ z1 + x1", data)': MEMORY + "`C(n % 2000)` makes 2,000 dom",
    'hs.heckman("y ~ x1 + C(n % 9000) | s ~ x1 + z1", data).fit("mle").converged': "True",
}


def assert_under_a_cap(cases):
    command = [sys.executable, "-c", UNDER_A_CAP, *cases]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, expected in zip(done.stdout.splitlines(), cases.values(), strict=True):
        assert expected in line


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_linear_models_under_a_memory_cap():
    assert_under_a_cap(CASES)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_a_network_reads_dense_columns():
    pytest.importorskip("torch")
    assert_under_a_cap(
        {'hs.heckneural("y ~ C(n % 3000) | s ~ z1", data)': MEMORY + "`C(n % 3000)`"}
    )


@pytest.mark.parametrize("formula", ["y ~ id | s ~ z1", "y ~ x1 | s ~ id", "y ~ x1 | id ~ 1"])
def test_an_identifier_is_named_however_much_memory_there_is(formula):
    data = hs.simulate.domains(2500).data.assign(id=[f"p{n}" for n in range(2500)])
    with pytest.raises(hs.HeckselectError, match="`id` makes"):
        hs.heckman(formula, data)


def test_an_identifier_that_is_looked_up_may_take_new_values():
    data = hs.simulate.domains(12_000).data.assign(id=[f"p{n}" for n in range(12_000)])
    res = hs.heckman('y ~ x1 + I(x2 * (id != "p1")) | s ~ x1 + z1', data).fit("twostep")
    assert np.isfinite(res.predict(data.head().assign(id="new"))).all()
