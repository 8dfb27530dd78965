"""Functions that run in other processes, which cannot import a test module."""

from heckselect.numerics.threads import numerics


def threads_taken():
    with numerics:
        return numerics.n_threads
