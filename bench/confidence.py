"""Coverage of 95% profile and cluster intervals for a slope: confidence.py [REPLICATES]."""

from __future__ import annotations

import sys
import warnings

import numpy as np
from scipy.special import expit, ndtr

import glmkit as gk

ROWS, CLUSTERS, CLUSTER_ROWS, SLOPE = 40, 50, 10, 0.5

# By family and penalty, a draw of y given eta.
INDEPENDENT = {
    ("gaussian", None): lambda rng, eta: rng.normal(eta),
    ("binomial", None): lambda rng, eta: rng.binomial(1, expit(eta)),
    ("binomial", "firth"): lambda rng, eta: rng.binomial(1, expit(eta)),
    ("poisson", None): lambda rng, eta: rng.poisson(np.exp(eta)),
    ("gamma", None): lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
}
# Given eta and a standard normal effect of the cluster, a draw whose marginal mean is the model's.
CLUSTERED = {
    "gaussian": lambda rng, eta, u: rng.normal(eta + u),
    "binomial": lambda rng, eta, u: ndtr(0.6 * u + 0.8 * rng.normal(size=len(u))) < expit(eta),
    "poisson": lambda rng, eta, u: rng.poisson(np.exp(eta) * 2 * ndtr(u)),
}


def profile(rng: np.random.Generator, family: str, penalty: str | None) -> list[bool]:
    x, z = rng.normal(size=(2, ROWS))
    y = INDEPENDENT[family, penalty](rng, 0.2 + SLOPE * x - 0.3 * z)
    fit = gk.glm("y ~ x + z", {"x": x, "z": z, "y": y}, family, penalty=penalty)
    return [covers(fit, "profile"), covers(fit, "wald")]


def clustered(rng: np.random.Generator, family: str) -> list[bool]:
    firm = np.arange(CLUSTERS).repeat(CLUSTER_ROWS)
    x = rng.uniform(-1, 1, CLUSTERS)[firm] + rng.uniform(-1, 1, len(firm))
    y = CLUSTERED[family](rng, 0.2 + SLOPE * x, rng.normal(size=CLUSTERS)[firm])
    fit = gk.glm("y ~ x", {"x": x, "y": y, "firm": firm}, family)
    return [covers(fit.robust(cluster="firm"), "wald"), covers(fit, "wald")]


def covers(fit: gk.Fit, method: str) -> bool:
    lower, upper = fit.confint(method=method, names="x").iloc[0]
    return lower <= SLOPE <= upper


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.SeparationWarning)
    replicates, met = int(sys.argv[1]) if sys.argv[1:] else 2000, True
    print(f"{'':30}coverage  plain Wald")
    for study, *arguments in [(profile, *k) for k in INDEPENDENT] + [
        (clustered, k) for k in CLUSTERED
    ]:
        rng = np.random.default_rng(0)
        coverage, wald = np.mean([study(rng, *arguments) for _ in range(replicates)], axis=0)
        met &= (ok := 0.93 <= coverage <= 0.97)
        name = " ".join(filter(None, [study.__name__, *arguments]))
        print(f"{name:30}{coverage:8.1%}{wald:12.1%}  {'ok' if ok else 'MISSED'}", flush=True)
    sys.exit(0 if met else 1)
