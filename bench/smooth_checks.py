"""Bands, tests and checks of smooths: smooth_checks.py PART [REPLICATES].

coverage: the share of a curve that its 95% band holds, on average, which must be 93 to 98%.
tests: how often the test of a smooth with no effect has p below 0.05, which may be 7% at most.
lines: how often `gk.anova` prefers a curve to a true line, which may be 7% at most.
alarms: how often `check()` fires on a right model, which may be 7% at most.
rows: the time for ten million rows of the additive workload, which may be 12 times that for one.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.special import expit
from structured_workloads import additive

import glmkit as gk


class Model(NamedTuple):
    family: str
    rows: int
    terms: str = "s(x) + s(z) + s(null)"
    link: str | None = None


MODELS = {
    "gaussian, 100 rows": Model("gaussian", 100),
    "gaussian": Model("gaussian", 400),
    "poisson": Model("poisson", 400),
    "poisson, 5,000 rows": Model("poisson", 5000),
    "binary": Model("binomial", 600),
    "gamma": Model("gamma", 400, link="log"),
    "negative binomial": Model("negative_binomial", 400),
    "gaussian, tensor": Model("gaussian", 400, "s(x) + te(z, null) + s(other, cyclic=True)"),
    "gaussian, by a factor": Model("gaussian", 600, "f + s(x) + s(z, by=f) + s(null, by=f)"),
    "poisson, random": Model("poisson", 400, "s(x) + s(z) + s(null) + (1|g)"),
}
DRAWS = {
    "gaussian": lambda rng, eta: rng.normal(eta, 0.7),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(3, expit(np.log(3) - eta)),
}


def fitted(name: str, replicate: int) -> tuple[gk.Fit, np.ndarray]:
    """Return a fit to new data, and the true linear predictor."""
    model, rng = MODELS[name], np.random.default_rng([crc32(name.encode()), replicate])
    data = pd.DataFrame(rng.random((model.rows, 4)), columns=["x", "z", "null", "other"])
    data["f"], data["g"] = rng.choice([*"abcd"], model.rows), rng.integers(25, size=model.rows)
    eta = np.sin(2 * np.pi * data.x) + np.exp(2 * data.z) / 4 - 0.3
    if "|" in model.terms:
        eta += rng.normal(0, 0.5, 25)[data.g]
    data["y"] = DRAWS[model.family](rng, eta)
    return gk.glm(f"y ~ {model.terms}", data, model.family, model.link), eta.to_numpy()


def covered(fit: gk.Fit, eta: np.ndarray) -> float:
    band = fit.predict(what="link", interval="confidence")
    return float(((band["lower"] < eta) & (eta < band["upper"])).mean())


def rejects_line(fit: gk.Fit, _: np.ndarray) -> float:
    if "s(null)" not in fit.edf:
        return np.nan
    return float(gk.anova(fit.refit(". ~ . - s(null) + null"), fit)["p_value"] < 0.05)


class Part(NamedTuple):
    measure: Callable[[gk.Fit, np.ndarray], float]
    low: float
    high: float


PARTS = {
    "coverage": Part(covered, 0.93, 0.98),
    "tests": Part(lambda fit, _: fit.anova()["p_value"].iloc[-1] < 0.05, 0, 0.07),
    "lines": Part(rejects_line, 0, 0.07),
    "alarms": Part(lambda fit, _: not fit.check().ok, 0, 0.07),
}


def simulate(parts: list[str], replicates: int) -> bool:
    met = True
    for name in MODELS:
        fits = (fitted(name, replicate) for replicate in range(replicates))
        found = np.mean([[PARTS[part].measure(*fit) for part in parts] for fit in fits], axis=0)
        for part, share in zip(parts, found, strict=True):
            if np.isnan(share):  # the model has no such term
                continue
            met &= (holds := PARTS[part].low <= share <= PARTS[part].high)
            print(f"{name:25}{part:10}{share:7.1%}  {'ok' if holds else 'MISSED'}", flush=True)
    return bool(met)


def by_rows() -> bool:
    seconds = []
    for rows in (10**6, 10**7):
        work, times = additive(np.random.default_rng(0), rows), []
        for _ in range(4):
            start = time.perf_counter()
            gk.glm(work.formula, work.data, work.family).table()
            times.append(time.perf_counter() - start)
        seconds.append(np.median(times[1:]))
        print(f"{rows:12,} rows{seconds[-1]:7.2f} s")
    print(f"{(ratio := seconds[1] / seconds[0]):.1f} times as long, limit 12")
    return bool(ratio <= 12)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    asked, count = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 500
    sys.exit(not (by_rows() if asked == "rows" else simulate(asked.split(","), count)))
