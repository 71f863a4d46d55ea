"""What a fit costs beside other things: costs.py [growth] [levels] [uses] [start]."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from peers import glmkit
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
    print("\nmany_levels with other sizes")
    for rows, count in [(10**6, 10**4), (10**6, 10**5), (10**7, 10**5)]:
        rng = np.random.default_rng(0)
        data, eta, numeric, factors = _predictors(rng, rows, 5, (20, count))
        data["y"] = rng.poisson(np.exp(eta + 0.5)).astype(float)
        run = partial(glmkit, Workload(data, numeric, factors, "poisson", "log"))
        (seconds,) = in_turn([run], 3)
        tracemalloc.start()
        infinite, peak = np.isinf(run()[0]).sum(), tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        size = f"{rows:10,} rows{count:8,} levels"
        print(f"  {size}{seconds:6.2f} s{peak:6.0f} MB; {infinite} levels have only zeros")
    return True


def uses() -> bool:
    print("\nSeconds to fit, check and predict; and ms to predict one row, bare and with a band")
    within = True
    for name in ("dense", "insurance"):
        work = built(name)
        fit, one = fitted(work), work.data[:1]
        band = partial(fit.predict, interval="confidence")
        runs = [partial(glmkit, work), fit.check, partial(fit.predict, work.data)]
        fitting, checking, predicting, banded = in_turn([*runs, partial(band, work.data)])
        bare, with_band = in_turn([partial(fit.predict, one), partial(band, one)], 200)
        within &= (holds := checking <= 5 * fitting)
        print(
            f"  {name:10} fit {fitting:.3f}; check {checking:.2f}, or {checking / fitting:.1f} "
            f"fits, target 5: {'ok' if holds else 'MISSED'}; predict {predicting:.3f}, with a band "
            f"{banded:.3f}; one row {bare * 1e3:.2f} and {with_band * 1e3:.2f}"
        )
    return within


def start() -> bool:
    """With no compiled kernel in the cache, and Python's own bytecode in place as pip leaves it."""
    print("\nSeconds for a new process")
    within, command = True, str(Path(sys.executable).with_name("glmkit"))
    with tempfile.TemporaryDirectory() as folder:
        (work := built("small")).data.to_csv(path := Path(folder, "small.csv"))
        env = os.environ | {"NUMBA_CACHE_DIR": folder, "PYTHONPYCACHEPREFIX": folder}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        for name, words, most in [
            ("import glmkit", [sys.executable, "-c", "import glmkit"], 0.3),
            ("glmkit --help", [command, "--help"], 0.3),
            ("glmkit fit", [command, "fit", path, work.formula, "--family", "poisson"], 2),
        ]:
            run = partial(subprocess.run, words, env=env, check=True, capture_output=True)
            (seconds,) = in_turn([run])
            within &= (holds := seconds < most and not [*Path(folder).rglob("*.nbi")])
            print(f"  {name:14}{seconds:5.2f}, target {most}: {'ok' if holds else 'MISSED'}")
    return within


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {"growth": growth, "levels": levels, "uses": uses, "start": start}
    results = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(0 if all(results) else 1)
