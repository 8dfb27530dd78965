"""One way of timing, for us and for the peers."""

import statistics
import time


def timed(function, budget=0.6):
    """The median seconds of repeated calls, and the last result.

    A first call that is shorter than the budget is a warm-up, and is not counted.
    """
    times = []
    while sum(times) < budget or (len(times) < 4 and sum(times) < 5 * budget):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times), result
