"""Checks and intervals of mixed models: mixed_checks.py PART [REPLICATES [PATTERN [FIRST]]].

alarms: how often `check()` fires on right models, which may be 7% at most.
faults: how often it fires on wrong ones, and names the cause.
coverage: how often the 95% intervals of the fixed effects hold the truth, with 30 groups.
A target is missed only if it lies beyond two standard errors of the simulation.
FIRST is the number of the first replicate, for a run on other data.
"""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from checks import RIGHT, Draw, counts
from scipy.special import expit

import glmkit as gk

TRUTH = {"x": 0.5, "v": -0.3}  # x varies within the levels of g, and v only between them


class Model(NamedTuple):
    family: str
    random: str = "(1|g)"
    groups: int = 30
    size: int = 10  # the mean number of rows in each
    sd: float = 0.7
    intercept: float = 1.0
    share: float = 1.0  # of the replicates


class Fault(NamedTuple):
    model: Model
    cause: set[str]
    draw: Draw | None = None
    effects: Callable[[np.random.Generator, int], np.ndarray] | None = None


MODELS = {
    "gaussian": Model("gaussian"),
    "gaussian, slopes": Model("gaussian", "(x|g)"),
    "gaussian, nested": Model("gaussian", "(1|g/h)"),
    "binary": Model("binomial", size=20, sd=1),
    "poisson": Model("poisson"),
    "poisson, slopes": Model("poisson", "(x|g)"),
    "negative binomial": Model("negative_binomial"),
    "gamma": Model("gamma"),
    "gaussian, 500 pairs": Model("gaussian", groups=500, size=2),
    "gaussian, 8 groups": Model("gaussian", groups=8, size=6),
    "binary, 300 groups of 3": Model("binomial", groups=300, size=3, sd=1.5),
    "binary, crossed": Model("binomial", "(1|g) + (1|h)", groups=200, size=5, sd=1),
    "poisson, crossed": Model("poisson", "(1|g) + (1|h)", groups=60, size=15),
    "poisson, nested": Model("poisson", "(1|g/h)", groups=50, size=20, intercept=0),
    "poisson, sparse": Model("poisson", groups=400, size=4, sd=1.2, intercept=-2),
    "zero-inflated": Model("zero_inflated_poisson", groups=70, share=0.5),
    "ordinal": Model("ordinal", groups=70, share=0.5),
    "poisson, 15,000 groups": Model("poisson", groups=15_000, size=4, intercept=0, share=0.1),
}
_NORMAL, _COUNTS = Model("gaussian", groups=60), Model("poisson", groups=60)
FAULTS = {
    "overdispersed": Fault(_COUNTS, {"dispersion"}, lambda r, eta, d: counts(r, eta, 8)),
    "curved": Fault(
        _COUNTS, {"curvature"}, lambda r, eta, d: r.poisson(np.exp(eta + 0.4 * d.x**2))
    ),
    "curved between levels": Fault(
        _NORMAL, {"curvature"}, lambda r, eta, d: r.normal(eta + 1.5 * d.v**2)
    ),
    "missing slope": Fault(
        _NORMAL, {"slopes"}, lambda r, eta, d: r.normal(eta + r.normal(0, 0.7, 60)[d.g] * d.x)
    ),
    "missing slope, binary": Fault(
        Model("binomial", groups=60, size=20),
        {"slopes"},
        lambda r, eta, d: r.binomial(1, expit(eta - 1 + r.normal(0, 1.2, 60)[d.g] * d.x)),
    ),
    "confounded": Fault(
        _NORMAL,
        {"confounding"},
        lambda r, eta, d: r.normal(eta + 2.5 * d.groupby("g").x.transform("mean")),
    ),
    "skewed effects": Fault(_NORMAL, {"normality"}, effects=lambda r, q: r.exponential(1.5, q)),
    "two-point effects": Fault(_COUNTS, {"normality"}, effects=lambda r, q: r.choice([-1, 1], q)),
}


def simulated(name: str, model: Model, replicate: int, fault: Fault | None = None) -> gk.Fit | None:
    r, q = np.random.default_rng([crc32(name.encode()), replicate]), model.groups
    g = np.repeat(np.arange(q), 1 + r.poisson(model.size - 1, q))
    nested = "/" in model.random
    h = r.integers(4 if nested else 20, size=len(g))
    d = pd.DataFrame({"g": g, "h": h, "x": r.uniform(-1, 1, len(g)), "v": r.uniform(-1, 1, q)[g]})
    b = fault.effects(r, q) if fault and fault.effects else r.normal(size=q)
    eta = model.intercept + d[[*TRUTH]].to_numpy() @ [*TRUTH.values()] + model.sd * b[g]
    if "x" in model.random:
        eta += (0.15 * b + r.normal(0, 0.4, q))[g] * d.x.to_numpy()
    if "h" in model.random:
        eta += r.normal(0, 0.5, (q, 4))[g, h] if nested else r.normal(0, 0.5, 20)[h]
    d["y"] = ((fault and fault.draw) or RIGHT[model.family])(r, eta, d.assign(w=1))
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    link = "log" if model.family == "gamma" else None
    try:
        return gk.glm(f"y ~ x + v + {model.random}", d, model.family, link)
    except gk.ConvergenceError:
        return None


def checked(name: str, replicate: int) -> tuple[float, str | None] | None:
    fault = FAULTS.get(name)
    fit = simulated(name, fault.model if fault else MODELS[name], replicate, fault)
    return fit and ((result := fit.check()).p_value, result.diagnosis)


def covered(name: str, replicate: int) -> list[bool] | None:
    if not (fit := simulated(name, MODELS[name], replicate)):
        return None
    table = fit.table()
    return [table["lower"][k] <= value <= table["upper"][k] for k, value in TRUTH.items()]


def alarms(name: str, results: list[Any]) -> tuple[str, bool]:
    blamed = Counter(diagnosis for p, diagnosis in results if p < 0.05)
    fired = blamed.total() / len(results)
    if name not in FAULTS:
        return f"{fired:6.1%}", fired <= 0.07 + 2 * error(0.07, results)
    right = sum(blamed[cause] for cause in FAULTS[name].cause) / max(blamed.total(), 1)
    return f"{fired:6.1%}, cause named {right:4.0%},", fired >= 0.5 and right >= 0.7


def coverage(name: str, results: list[Any]) -> tuple[str, bool]:
    within, between = shares = np.mean(results, axis=0)
    ok = np.abs(shares - 0.95).max() <= 0.02 + 2 * error(0.95, results)
    return f"within the groups {within:5.1%}, between them {between:5.1%},", bool(ok)


def error(share: float, results: list[Any]) -> float:
    return (share * (1 - share) / len(results)) ** 0.5


def main(part: str, replicates: int = 1000, pattern: str = "", first: int = 0) -> bool:
    os.environ["GLMKIT_THREADS"] = "1"
    names, one, judge = {
        "alarms": (MODELS, checked, alarms),
        "faults": (FAULTS, checked, alarms),
        "coverage": ([k for k, model in MODELS.items() if model.groups == 30], covered, coverage),
    }[part]
    pool, missed = ProcessPoolExecutor(), False
    for name in filter(re.compile(pattern).search, names):
        count = round(replicates * (MODELS[name].share if name in MODELS else 1))
        seeds = range(first, first + count)
        results = [x for x in pool.map(partial(one, name), seeds, chunksize=5) if x]
        text, ok = judge(name, results)
        failed = f"({count - len(results)} fits failed)" if len(results) < count else ""
        print(f"{name:28}{text} of {len(results):4}", failed, "" if ok else "MISSED", flush=True)
        missed |= not ok
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:3]), *sys.argv[3:4], *map(int, sys.argv[4:])))
