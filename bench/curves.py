"""Curves: the time for a million rows beside SciPy's, and the checks' false alarms.

    python bench/curves.py [speed | alarms] [REPLICATES]

Every method gets the same starting values, and gives standard errors too.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

import glmkit as gk


class Curve(NamedTuple):
    text: str
    function: Callable[..., Any]
    truth: dict[str, float]
    start: dict[str, float]


CURVES = {
    "cooling": Curve(
        "c + b * a**x",
        lambda x, a, b, c: c + b * a**x,
        {"a": 0.8, "b": 70, "c": 20},
        {"a": 0.9, "b": 50, "c": 10},
    ),
    "logistic": Curve(
        "low + (high - low) / (1 + exp((mid - x) / width))",
        lambda x, low, high, mid, width: low + (high - low) / (1 + np.exp((mid - x) / width)),
        {"low": 10, "high": 80, "mid": 8, "width": 1.5},
        {"low": 5, "high": 100, "mid": 10, "width": 1},
    ),
    "two decays": Curve(
        "a * exp(-k * x) + b * exp(-m * x)",
        lambda x, a, k, b, m: a * np.exp(-k * x) + b * np.exp(-m * x),
        {"a": 60, "k": 0.9, "b": 30, "m": 0.1},
        {"a": 40, "k": 0.5, "b": 40, "m": 0.05},
    ),
}


def by_glmkit(curve: Curve, x: Any, y: Any, started: bool = True) -> tuple[Any, Any]:
    parameters = curve.start if started else list(curve.start)
    fit = gk.glm(f"y ~ {curve.text}", {"x": x, "y": y}, parameters=parameters)
    return fit.deviance, fit.se.to_numpy()


def by_curve_fit(curve: Curve, x: Any, y: Any) -> tuple[Any, Any]:
    start = list(curve.start.values())
    _, cov, found, *_ = optimize.curve_fit(curve.function, x, y, start, full_output=True)
    return found["fvec"] @ found["fvec"], np.sqrt(np.diag(cov))


def by_least_squares(curve: Curve, x: Any, y: Any) -> tuple[Any, Any]:
    found = optimize.least_squares(lambda b: curve.function(x, *b) - y, list(curve.start.values()))
    variance = 2 * found.cost / (len(x) - len(found.x))
    return 2 * found.cost, np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))


def speed(repeats: int = 3, rows: int = 1_000_000) -> None:
    methods = {
        "glmkit": by_glmkit,
        "glmkit, no starts": partial(by_glmkit, started=False),
        "curve_fit": by_curve_fit,
        "least_squares": by_least_squares,
    }
    print(f"{'':31}{'seconds':>8}{'ratio':>7}{'CPU':>7}{'ratio':>7}{'deviance':>18}")
    for name, curve in CURVES.items():
        rng = np.random.default_rng(0)
        x = rng.uniform(0, 20, rows)
        y, ours = curve.function(x, **curve.truth) + rng.normal(0, 3, rows), None
        for label, method in methods.items():
            times = []
            for _ in range(repeats):
                began = np.array([time.perf_counter(), time.process_time()])
                deviance, _ = method(curve, x, y)
                times.append([time.perf_counter(), time.process_time()] - began)
            least = np.min(times, axis=0)
            ours = least if ours is None else ours
            pairs = "".join(f"{t:7.3f}{r:7.1f}" for t, r in zip(least, least / ours, strict=True))
            print(f"{name:12}{label:20}{pairs}{deviance:18.4f}")


def alarms(replicates: int = 100) -> None:
    """Print how often the checks find a problem with a model that is right."""
    draws: dict[tuple[str, str, int], Callable[[Any, Any], Any]] = {
        ("gaussian", "identity", 25): lambda rng, mu: rng.normal(mu, 3),
        ("gaussian", "identity", 200): lambda rng, mu: rng.normal(mu, 3),
        ("poisson", "identity", 100): lambda rng, mu: rng.poisson(mu),
        ("gamma", "identity", 100): lambda rng, mu: rng.gamma(50, mu / 50),
        ("binomial", "logit", 100): lambda rng, mu: rng.binomial(40, special.expit(mu / 20 - 2)),
    }
    for (family, link, rows), draw in draws.items():
        verdicts, trials = [], 40 if family == "binomial" else None
        for k in range(replicates):
            rng, curve = np.random.default_rng(k), CURVES[("cooling", "logistic")[k % 2]]
            x = rng.uniform(0, 20, rows)
            data = {"x": x, "y": draw(rng, curve.function(x, **curve.truth))}
            formula, names = f"y ~ {curve.text}", list(curve.start)
            fit = gk.glm(formula, data, family, link, trials=trials, parameters=names)
            verdicts.append(fit.check(seed=k).p_value < 0.05)
        print(f"{family:10}{rows:5} rows: {sum(verdicts)} alarms in {replicates}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in [globals()[sys.argv[1]]] if sys.argv[1:] else [speed, alarms]:
        part(*map(int, sys.argv[2:]))
