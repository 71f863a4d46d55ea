"""Sweep rows, columns and levels, to show that more data is never much quicker to fit.

    cliffs.py [SWEEP ...] [--most ROWS]

Each time is the least of several, in CPU seconds on one thread. The sweeps run in NumPy alone and
then with the compiled kernels, since a program may have either. The script exits with 1 if any fit
takes over 20% longer than a larger one of the same sweep.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import peers
from fits import drawn
from threadpoolctl import threadpool_limits
from workloads import Workload

CLIFF = 1.2
ROUNDS, PATIENCE = 9, 0.4  # a fit sits out the later rounds once it has taken this many seconds
SHORT = 0.01  # seconds
HELD = 10**6  # the sizes up to this take turns, so that a busy spell falls on all alike


def steps(low: int, high: int) -> list[int]:
    """Return sizes that grow by half, and past 300,000, where no path changes, by three times."""
    sizes = [low]
    while sizes[-1] < high:
        sizes.append(min(round(sizes[-1] * (1.5 if sizes[-1] < 300_000 else 3)), high))
    return sizes


SWEEPS: dict[str, tuple[list[int], Callable[[int], Workload]]] = {
    "rows_normal": (steps(100, 10**7), lambda n: drawn("gaussian", n, 5)),
    "rows_logistic": (steps(100, 10**7), lambda n: drawn("binomial", n, 10)),
    "rows_factors": (steps(1000, 10**7), lambda n: drawn("poisson", n, 3, (20, 50))),
    "rows_zero_inflated": (steps(600, 10**6), lambda n: drawn("zero_inflated_poisson", n, 5)),
    "rows_tweedie": (steps(300, 10**6), lambda n: drawn("tweedie", n, 5)),
    "columns": (steps(2, 1000), lambda k: drawn("binomial", 20_000, k)),
    "levels": (steps(2, 20_000), lambda k: drawn("gaussian", 200_000, 3, (k,))),
    "levels_of_two": (steps(2, 2000), lambda k: drawn("poisson", 200_000, 3, (k, k))),
}


def seconds(works: list[Workload], setting: str) -> list[float]:
    os.environ["GLMKIT_COMPILE"] = setting
    times: list[list[float]] = [[] for _ in works]
    for count in range(ROUNDS):
        for work, found in zip(works, times, strict=True):
            if count < 2 or sum(found) < PATIENCE:
                if count and min(found) < SHORT:
                    peers.glmkit(work)  # which refills the caches
                start = time.process_time()
                peers.glmkit(work)
                found.append(time.process_time() - start)
    return [min(found) for found in times]


def report(name: str, most: int) -> bool:
    sizes, build = SWEEPS[name]
    sizes, times = [size for size in sizes if size <= most], {"never": [], "always": []}
    for batch in [[n for n in sizes if n <= HELD], *([n] for n in sizes if n > HELD)]:
        works = [build(size) for size in batch]
        for setting, found in times.items():
            found += seconds(works, setting)
    print(f"\n{name:20}" + "".join(f"{size:>11,}" for size in sizes))
    worst = []
    for label, found in zip(("  NumPy, ms", "  kernels, ms"), times.values(), strict=True):
        ratios = np.maximum.accumulate(found) / found
        print(f"{label:20}" + "".join(f"{1e3 * t:11.1f}" for t in found))
        worst.append((ratios.max(), sizes[ratios.argmax()]))
    ratio, size = max(worst)
    verdict = "ok" if ratio <= CLIFF else f"CLIFF before {size:,}"
    print(f"  a smaller fit takes at most {ratio:.2f} times as long: {verdict}", flush=True)
    return ratio <= CLIFF


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", help=f"of {', '.join(SWEEPS)}")
    parser.add_argument("--most", type=int, default=10**7, help="the largest size of a sweep")
    asked = parser.parse_args()
    if unknown := [name for name in asked.sweeps if name not in SWEEPS]:
        parser.error(f"there is no sweep {unknown[0]}")
    warnings.simplefilter("ignore")
    os.environ["GLMKIT_THREADS"] = "1"
    with threadpool_limits(1):
        results = [report(name, asked.most) for name in asked.sweeps or SWEEPS]
    sys.exit(0 if all(results) else 1)
