"""How many threads work on a fit, and what they leave behind."""

import joblib
import pytest
from in_workers import threads_taken
from threadpoolctl import threadpool_info, threadpool_limits

import heckselect as hs
from heckselect.numerics.threads import numerics, threaded_map


def test_threads_change_no_bit_and_blas_is_restored():
    drawn = hs.simulate.domains(150_000, 2, seed=9)
    fits = []
    for n_threads in (1, 3):
        with threadpool_limits(n_threads):
            before = threadpool_info()
            fits.append(hs.heckman(drawn.formula, drawn.data).fit())
            assert threadpool_info() == before
    assert fits[0].params.equals(fits[1].params)
    assert fits[0].cov_params().equals(fits[1].cov_params())


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_workers_are_not_oversubscribed(backend):
    n_jobs = max(joblib.cpu_count(), 2)
    taken = joblib.Parallel(n_jobs, backend)(joblib.delayed(threads_taken)() for _ in range(2))
    assert taken == [1, 1]


def test_an_interrupt_leaves_the_remaining_blocks_undone():
    started = []

    def work(number):
        started.append(number)
        if number == 3:
            raise KeyboardInterrupt

    with threadpool_limits(2), numerics, pytest.raises(KeyboardInterrupt):
        list(threaded_map(work, range(1000)))
    assert len(started) < 10
