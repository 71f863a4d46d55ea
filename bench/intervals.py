"""Coverage of 95% prediction intervals fitted on 100 rows: intervals.py [REPLICATES]."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

ROWS, NEW_ROWS = 100, 50
Draw = Callable[[np.random.Generator, np.ndarray, np.ndarray], np.ndarray]


def counts(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    return rng.negative_binomial(2, 2 / (2 + mean))


def kept(rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
    return rng.random(len(eta)) > 0.25


# The family, its other arguments, and a draw of y given eta and the first predictor.
MODELS: dict[str, tuple[dict[str, object], Draw]] = {
    "gaussian": ({}, lambda r, eta, x: r.normal(eta)),
    "gamma": ({}, lambda r, eta, x: r.gamma(2, np.exp(eta) / 2)),
    "exponential": ({}, lambda r, eta, x: r.exponential(np.exp(eta))),
    "inverse_gaussian": ({}, lambda r, eta, x: r.wald(np.exp(eta), 5)),
    "tweedie": ({}, lambda r, eta, x: r.gamma(r.poisson(3 * np.exp(eta / 2)), np.exp(eta / 2) / 3)),
    "beta": ({}, lambda r, eta, x: r.beta(10 * expit(eta), 10 * expit(-eta))),
    "student_t": ({}, lambda r, eta, x: eta + r.standard_t(4, len(eta))),
    "student_t, df estimated": (
        {"family": gk.family("student_t", df="estimate")},
        lambda r, eta, x: eta + r.standard_t(4, len(eta)),
    ),
    "gaussian, dispersion": ({"dispersion": "~ x"}, lambda r, eta, x: r.normal(eta, np.exp(x / 2))),
    "gamma, dispersion": (
        {"dispersion": "~ x"},
        lambda r, eta, x: r.gamma(3 * np.exp(x), np.exp(eta - x) / 3),
    ),
    "binomial": ({"trials": 200}, lambda r, eta, x: r.binomial(200, expit(eta))),
    "poisson": ({}, lambda r, eta, x: r.poisson(100 * np.exp(eta))),
    "negative_binomial": ({}, lambda r, eta, x: counts(r, 30 * np.exp(eta))),
    "zero_inflated_poisson": ({}, lambda r, eta, x: r.poisson(3 * np.exp(eta)) * kept(r, eta)),
    "zero_inflated_negative_binomial": (
        {},
        lambda r, eta, x: counts(r, 3 * np.exp(eta)) * kept(r, eta),
    ),
    "hurdle_poisson": ({}, lambda r, eta, x: r.poisson(9 * np.exp(eta)) * kept(r, eta)),
    "hurdle_negative_binomial": ({}, lambda r, eta, x: counts(r, 9 * np.exp(eta)) * kept(r, eta)),
}


def coverage(name: str, replicate: int) -> float:
    rng, (options, draw) = (
        np.random.default_rng([list(MODELS).index(name), replicate]),
        MODELS[name],
    )
    data = pd.DataFrame(rng.uniform(-1, 1, (ROWS + NEW_ROWS, 3)), columns=list("xzv"))
    data["y"] = draw(rng, (1 + 0.5 * data["x"] - 0.3 * data["z"]).to_numpy(), data["x"].to_numpy())
    fit = gk.glm("y ~ x + z + v", data[:ROWS], **{"family": name.partition(",")[0], **options})
    band = fit.predict(data[ROWS:], interval="prediction")
    y = data["y"][ROWS:] / options.get("trials", 1)
    return float(y.between(band["lower"], band["upper"]).mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    replicates, missed = int(sys.argv[1]) if sys.argv[1:] else 200, False
    for name in MODELS:
        percent = 100 * np.array([coverage(name, k) for k in range(replicates)])
        discrete = gk.family(name.partition(",")[0]).support.discrete
        ok = 93 <= percent.mean() <= (100 if discrete else 97)
        missed |= not ok
        error = percent.std(ddof=1) / np.sqrt(replicates)
        print(
            f"{name:34}{percent.mean():5.1f}% +/- {error:.1f}  {'ok' if ok else 'MISSED'}",
            flush=True,
        )
    sys.exit(missed)
