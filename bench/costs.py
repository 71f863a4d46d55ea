"""What a fit costs: costs.py [growth] [levels] [uses]. The last two are the default."""

from __future__ import annotations

import statistics
import sys
import time
import tracemalloc
import warnings
from functools import partial

import numpy as np
from peers import glmkit
from timing import figure, row
from workloads import WORKLOADS, Workload, _predictors

import glmkit as gk


def in_turn(runs: list, rounds: int = 5) -> list[float]:
    """The median seconds of each, after a warm-up."""
    seconds = [[] for _ in runs]
    for _ in range(1 + rounds):
        for run, own in zip(runs, seconds, strict=True):
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [statistics.median(own[1:]) for own in seconds]


def built(name: str, *rows: int) -> Workload:
    return WORKLOADS[name](np.random.default_rng(0), *rows)


def fitted(work: Workload) -> gk.Fit:
    return gk.glm(work.formula, work.data, work.family, work.link, offset=work.offset)


def growth() -> bool:
    """X is written out with its dummies; too wide a one is timed on some rows and scaled up."""
    from formulaic import model_matrix

    print("\nMultiples of one X.T @ X, and of the time at ten times the rows")
    for name in WORKLOADS:
        work = built(name)
        rows = len(work.data)
        some = {"many_levels": 2_000, "insurance": 100_000}.get(name, rows)
        x = np.asarray(
            model_matrix(work.formula.partition("~")[2], work.data[:some], output="numpy")
        )
        runs = [partial(glmkit, work), partial(np.matmul, x.T, x)]
        fit, product = in_turn(runs, 200 if name == "small" else 3)
        del x, runs
        small, large = in_turn([partial(glmkit, w) for w in (work, built(name, 10 * rows))], 3)
        print(f"  {name:14}{fit / (product * rows / some):9.3g} X'X{large / small:7.1f}x")
    return True


def levels() -> bool:
    print("\n| `many_levels` with | Seconds | Extra memory, MB |\n|---|--:|--:|")
    for rows, count in [(10**6, 10**4), (10**6, 10**5), (10**7, 10**5)]:
        rng = np.random.default_rng(0)
        data, eta, numeric, factors = _predictors(rng, rows, 5, (20, count))
        data["y"] = rng.poisson(np.exp(eta + 0.5)).astype(float)
        run = partial(glmkit, Workload(data, numeric, factors, "poisson", "log"))
        (seconds,) = in_turn([run], 3)
        tracemalloc.start()
        infinite, peak = np.isinf(run()[0]).sum(), tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        zeros = f", of which {infinite} have only zeros" * bool(infinite)
        print(row(f"{rows:,} rows, {count:,} levels{zeros}", figure(seconds), f"{peak:.0f}"))
    return True


def uses() -> bool:
    print("\n| Seconds | Fit | `predict` | With a band | `check()` | `check()`, in fits |")
    print("|---|--:|--:|--:|--:|--:|")
    within = True
    for name, most in {"dense": 7, "insurance": 5}.items():
        fit = fitted(work := built(name))
        predict = partial(fit.predict, work.data)
        runs = [partial(glmkit, work), predict, partial(predict, interval="confidence"), fit.check]
        seconds = in_turn(runs)
        within &= (fits := seconds[-1] / seconds[0]) <= most
        print(row(f"`{name}`", *map(figure, seconds), f"{fits:.1f}" + ", MISSED" * (fits > most)))
    return within


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"growth": growth, "levels": levels, "uses": uses}
    results = [parts[name]() for name in sys.argv[1:] or ("levels", "uses")]
    sys.exit(0 if all(results) else 1)
