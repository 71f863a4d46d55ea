"""Fit many small, unbalanced mixed models, and compare their likelihoods with lme4 and glmmTMB.

It needs Rscript with both packages. Their results are kept in the folder, and used again.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import glmkit as gk

FAMILIES = ["gaussian"] * 3 + ["binomial"] * 2 + ["poisson"] * 2
FAMILIES += ["negative_binomial", "gamma", "beta"]
TERMS = ["(1|g)"] * 3 + ["(x|g)"] * 2 + ["(x||g)", "(1|g/h)", "(1|g) + (1|h)", "(x|g) + (1|h)"]
TOLERANCE = 1e-4


class Model(NamedTuple):
    formula: str
    family: str
    reml: bool
    data: pd.DataFrame


def model(seed: int) -> Model:
    """Return a model whose variances are often zero, or large, and whose slope is badly scaled."""
    rng = np.random.default_rng([2027, seed])
    family, terms, levels = rng.choice(FAMILIES), rng.choice(TERMS), rng.integers(4, 20)
    g = np.repeat(np.arange(levels), 1 + rng.negative_binomial(1.5, 0.2, levels))
    g = np.append(g, rng.integers(levels, size=max(0, 30 - len(g))))
    n, others = len(g), rng.integers(3, 7)
    h, x, z = rng.integers(others, size=n), rng.normal(size=n), rng.integers(2, size=levels)[g]
    sd = rng.choice([0, 0.2, 0.6, 1.2], 3) * [1, "x" in terms, "h" in terms]
    intercept, rho = rng.normal(size=levels), rng.choice([-1, 0, 0.5, 1])
    slope = rho * intercept + np.sqrt(1 - rho**2) * rng.normal(size=levels)
    second = rng.normal(size=(levels, others))[g if "/" in terms else 0, h]
    eta = 0.3 + 0.4 * x + sd[0] * intercept[g] + sd[1] / 2 * slope[g] * x + sd[2] * second
    mean, share = np.exp(eta), expit(eta)
    y = {
        "gaussian": rng.normal(eta, rng.choice([0.1, 1])),
        "binomial": rng.binomial(1, share),
        "poisson": rng.poisson(mean),
        "negative_binomial": rng.negative_binomial(2, 2 / (2 + mean)),
        "gamma": rng.gamma(4, mean / 4),
        "beta": np.clip(rng.beta(10 * share, 10 * (1 - share)), 1e-6, 1 - 1e-6),
    }[family]
    x = (x + rng.choice([0, 3])) * rng.choice([1, 20])
    data = pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h})
    reml = bool(family == "gaussian" and rng.integers(2))
    return Model(f"y ~ x + z + {terms}", str(family), reml, data)


def references(count: int, folder: Path, run: bool) -> pd.DataFrame:
    """Return each peer's log-likelihood by seed, which is NaN where it failed."""
    folder.mkdir(parents=True, exist_ok=True)
    if run:
        models = {seed: model(seed) for seed in range(count)}
        rows = pd.concat({seed: m.data for seed, m in models.items()}, names=["seed", "row"])
        rows.to_csv(folder / "rows.csv")
        specs = pd.DataFrame([m[:3] for m in models.values()], columns=Model._fields[:3])
        specs.to_csv(folder / "models.csv", index_label="seed")
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
    return pd.read_csv(folder / "peers.csv", names=["seed", "glmmTMB", "lme4"], index_col="seed")


def outcome(seed: int, best: float) -> tuple[str, str]:
    """Return the kind of result, and its details."""
    formula, family, reml, data = model(seed)
    try:
        fit = gk.glm(formula, data, family, reml=reml, quadrature=1)
    except gk.InputError as error:
        return "refused", str(error)
    except gk.ConvergenceError as error:
        return "failed", str(error)
    if not fit.loglik >= best - TOLERANCE and np.isfinite(best):
        return "lower", f"by {best - fit.loglik:.2g}"
    return "higher" if fit.loglik > best + TOLERANCE else "equal", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=2000)
    parser.add_argument("--folder", type=Path, default=Path("build/sweep"))
    parser.add_argument("--no-r", action="store_true", help="use only the results that are kept")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    best = references(options.models, options.folder, not options.no_r).max(axis=1)
    kinds = []
    for seed in range(options.models):
        kind, details = outcome(seed, best.get(seed, np.nan))
        kinds.append(kind)
        if details:
            print(seed, *model(seed)[:3], kind, details[:90], flush=True)
    print(pd.Series(kinds).value_counts().to_string())
    print(f"{best.reindex(range(options.models)).notna().sum()} models have a reference")
    return int("failed" in kinds or "lower" in kinds)


if __name__ == "__main__":
    sys.exit(main())
