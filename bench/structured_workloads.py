"""The workloads with random effects, smooths and absorbed factors.

The grouping factors gain levels as `rows` grows, so the rows per level stay the same.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from workloads import Workload


def _numeric(
    rng: np.random.Generator, rows: int, count: int
) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """Correlated numeric columns and their signal."""
    common = rng.standard_normal(rows)
    columns = {f"x{j}": 0.6 * common + 0.8 * rng.standard_normal(rows) for j in range(count)}
    data = pd.DataFrame(columns)
    return data, data.to_numpy() @ rng.normal(0, 0.6 / np.sqrt(count), count), list(columns)


def _codes(rng: np.random.Generator, rows: int, levels: int) -> np.ndarray:
    """Levels of uneven frequency, with neither the rows nor the levels in any order."""
    share = rng.permutation(1 / np.sqrt(np.arange(1, levels + 1)))
    return rng.choice(levels, rows, p=share / share.sum())


def _factor(codes: np.ndarray) -> pd.Categorical:
    used, inverse = np.unique(codes, return_inverse=True)
    return pd.Categorical.from_codes(inverse, pd.Index([f"L{k:06d}" for k in used]))


def _curves(rng: np.random.Generator, rows: int) -> tuple[pd.DataFrame, np.ndarray, list[str]]:
    """Correlated columns on (0, 1), acting as an arch, a slow rise, two humps, and not at all."""
    normal, _, names = _numeric(rng, rows, 4)
    data = pd.DataFrame(ndtr(normal.to_numpy()), columns=names)
    a, b, c = (data[name].to_numpy() for name in names[:3])
    humps = 2e5 * c**11 * (1 - c) ** 6 + 1e4 * c**3 * (1 - c) ** 10
    return data, 2 * np.sin(np.pi * a) + np.exp(2 * b) + humps, names


def grouped(rng: np.random.Generator, rows: int = 500_000) -> Workload:
    levels = rows // 25
    data, eta, numeric = _numeric(rng, rows, 10)
    g = _codes(rng, rows, levels)
    data["g"] = _factor(g)
    data["y"] = rng.binomial(1, expit(eta - 0.5 + rng.normal(0, 0.8, levels)[g])).astype(float)
    return Workload(data, numeric, [], "binomial", "logit", random=("(1|g)",))


def slopes(rng: np.random.Generator, rows: int = 200_000) -> Workload:
    levels = rows // 40
    data, eta, numeric = _numeric(rng, rows, 5)
    g = _codes(rng, rows, levels)
    root = np.linalg.cholesky([[0.25, 0.06], [0.06, 0.09]])  # sd 0.5 and 0.3, correlation 0.4
    intercept, slope = (root @ rng.standard_normal((2, levels)))[:, g]
    data["g"] = _factor(g)
    data["y"] = rng.poisson(np.exp(eta + intercept + slope * data["x0"])).astype(float)
    return Workload(data, numeric, [], "poisson", "log", random=("(x0|g)",))


def crossed(rng: np.random.Generator, rows: int = 200_000) -> Workload:
    data, eta, numeric = _numeric(rng, rows, 5)
    for name, levels, sd in (("user", rows // 20, 0.8), ("item", rows // 200, 0.5)):
        codes = _codes(rng, rows, levels)
        data[name] = _factor(codes)
        eta = eta + rng.normal(0, sd, levels)[codes]
    data["y"] = rng.binomial(1, expit(eta - 0.5)).astype(float)
    return Workload(data, numeric, [], "binomial", "logit", random=("(1|user)", "(1|item)"))


def nested(rng: np.random.Generator, rows: int = 500_000) -> Workload:
    """Every school labels its 20 classes alike, so only the pair names a class."""
    schools = rows // 500
    data, eta, numeric = _numeric(rng, rows, 5)
    school, room = _codes(rng, rows, schools), rng.integers(20, size=rows)
    data["school"], data["class"] = _factor(school), _factor(room)
    eta = eta + rng.normal(0, 0.5, schools)[school]
    data["y"] = rng.normal(eta + rng.normal(0, 0.3, (schools, 20))[school, room], 1)
    return Workload(data, numeric, [], "gaussian", "identity", random=("(1|school/class)",))


def small_mixed(rng: np.random.Generator, rows: int = 500) -> Workload:
    levels = rows // 20
    data, eta, numeric = _numeric(rng, rows, 3)
    g = _codes(rng, rows, levels)
    data["g"] = _factor(g)
    data["y"] = rng.binomial(1, expit(eta - 0.5 + rng.normal(0, 0.8, levels)[g])).astype(float)
    return Workload(data, numeric, [], "binomial", "logit", random=("(1|g)",))


def additive(rng: np.random.Generator, rows: int = 1_000_000) -> Workload:
    data, signal, names = _curves(rng, rows)
    f = _codes(rng, rows, 10)
    data["f0"] = _factor(f)
    data["y"] = rng.poisson(np.exp(0.15 * signal - 1 + rng.normal(0, 0.2, 10)[f])).astype(float)
    return Workload(data, [], ["f0"], "poisson", "log", smooth=tuple(names))


def small_additive(rng: np.random.Generator, rows: int = 400) -> Workload:
    data, signal, names = _curves(rng, rows)
    data["y"] = rng.normal(signal, 2)
    return Workload(data, [], [], "gaussian", "identity", smooth=tuple(names))


def two_way(rng: np.random.Generator, rows: int = 1_000_000) -> Workload:
    """Ten years of each worker, in firms of lognormal size that form markets of 100.

    Each year 5% of workers move, nine in ten of them within their market. The columns
    are correlated with both effects, and some workers' counts are all zero.
    """
    workers, firms = rows // 10, max(rows // 100, 2)
    edges = np.concatenate([[0], np.cumsum(rng.lognormal(0, 1, firms))])

    def hire(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.searchsorted(edges, rng.uniform(edges[low], edges[high]), side="right") - 1

    years = [hire(np.zeros(workers, int), np.full(workers, firms))]
    for _ in range(9):
        local, market = rng.random(workers) < 0.9, years[-1] // 100 * 100
        offer = hire(market * local, np.where(local, np.minimum(market + 100, firms), firms))
        years.append(np.where(rng.random(workers) < 0.05, offer, years[-1]))
    worker, firm = np.repeat(np.arange(workers), 10), np.column_stack(years).ravel()
    effects = rng.normal(0, 0.5, workers)[worker] + rng.normal(0, 0.3, firms)[firm]
    data, eta, numeric = _numeric(rng, worker.size, 3)
    data = data.add(0.5 * effects, axis=0)
    data["worker"], data["firm"] = _factor(worker), _factor(firm)
    data["y"] = rng.poisson(np.exp(eta + effects)).astype(float)
    return Workload(data, numeric, [], "poisson", "log", absorbed=("worker", "firm"))


STRUCTURED: dict[str, Callable[..., Workload]] = {
    build.__name__: build
    for build in (grouped, slopes, crossed, nested, small_mixed, additive, small_additive, two_way)
}
