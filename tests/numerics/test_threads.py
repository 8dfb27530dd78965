"""Work in several threads leaves the process as it found it."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import heckselect as hs
from heckselect.numerics import threads
from heckselect.numerics.threads import numerics


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


needs_blas = pytest.mark.skipif(not blas_threads(), reason="threadpoolctl sees no BLAS")


@pytest.fixture
def two_blas_threads():
    """Set by a thread that then ends, so that threadpoolctl lets any other change the limit."""
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


@needs_blas
def test_blas_is_restored_when_the_first_thread_in_is_not_the_last_out(two_blas_threads):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        before = [pool.submit(blas_threads).result() for pool in (first, second)]
        for pool in (first, second):
            pool.submit(numerics.__enter__).result()
            assert pool.submit(blas_threads).result() == {1}
        for pool in (first, second):
            pool.submit(numerics.__exit__).result()
        assert [pool.submit(blas_threads).result() for pool in (first, second)] == before


@needs_blas
def test_a_fit_does_not_stop_other_threads_from_limiting_blas(mroz, two_blas_threads):
    def limited_to(n_threads):
        with threadpool_limits(n_threads, "blas"):
            return blas_threads()

    hs.heckman("lwage ~ educ | inlf ~ educ + age", mroz).fit("mle")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited_to, 1).result() == {1}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, 6), ({"OMP_NUM_THREADS": "2,1"}, 2), ({"VECLIB_MAXIMUM_THREADS": "1"}, 1)],
)
def test_the_cores_allowed_are_used_where_no_blas_is_seen(settings, expected, monkeypatch):
    monkeypatch.setattr(threads, "_blas_libraries", list)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 6)
    for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        monkeypatch.setenv(name, settings.get(name, ""))
    with numerics:
        assert numerics.n_threads == expected


def test_effects_in_one_thread_silence_no_warning_in_another(mroz):
    is_armed, is_inside, may_leave = (threading.Event() for _ in range(3))

    def waiting(values):
        """Waits on values that an effect has moved."""
        if is_armed.is_set() and (values % 1).any():
            is_inside.set()
            may_leave.wait(30)
        return np.sqrt(values)

    formula = "lwage ~ waiting(educ) + bs(exper, df=4, upper_bound=46) | inlf ~ age + kidslt6"
    res, filters = hs.heckman(formula, mroz).fit("mle"), list(warnings.filters)
    is_armed.set()
    with ThreadPoolExecutor(1) as pool:
        effects = pool.submit(res.get_margeff)
        try:
            assert is_inside.wait(30) and warnings.filters == filters
            with pytest.warns(hs.HeckselectWarning, match="extrapolated"):
                res.predict(mroz.assign(exper=50))
        finally:
            may_leave.set()
    assert effects.result().kinds == {"educ": "derivative", "exper": "derivative"}
