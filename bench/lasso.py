"""Time a lasso path beside glum's, and compare their objectives: lasso.py [WORKLOAD ...]."""

from __future__ import annotations

import statistics
import sys
import time
from importlib.metadata import version

import numpy as np
from glum import GeneralizedLinearRegressor
from scipy import sparse
from workloads import WORKLOADS, Workload

import glmkit as gk

ROWS, STEPS, ROUNDS, TARGET = 200_000, 100, 3, 2
SLOW = 20  # seconds; glum is not timed again once it has taken this long in all
WEAKEST = 1e-3  # beside the least alpha that sets every slope to zero
GLUM_TOLERANCE = 1e-4  # its default; a tighter one would slow it
SAME = 1e-8  # by how much of itself our objective may exceed glum's


def ours(work: Workload, alphas: np.ndarray) -> np.ndarray:
    penalty = gk.ElasticNet(alphas[0], standardize=False)
    fit = gk.glm(work.formula, work.data, work.family, offset=work.offset, penalty=penalty)
    return fit.path(alphas).to_numpy()


def glum(work: Workload, alphas: np.ndarray) -> np.ndarray:
    model = GeneralizedLinearRegressor(
        family=work.family,
        alpha=list(alphas),
        alpha_search=True,
        l1_ratio=1,
        drop_first=True,
        gradient_tol=GLUM_TOLERANCE,
    )
    offset = work.data[work.offset] if work.offset else None
    model.fit(work.data[work.numeric + work.factors], work.data["y"], offset=offset)
    return np.column_stack([model.intercept_path_, model.coef_path_])


def design(work: Workload) -> sparse.csr_array:
    """Built here, so that neither tool judges itself."""
    dummies = [
        sparse.eye_array(len(c.categories), format="csr")[c.codes][:, 1:]
        for c in (work.data[f].array for f in work.factors)
    ]
    return sparse.hstack(
        [np.ones((ROWS, 1)), sparse.csr_array(work.data[work.numeric].to_numpy()), *dummies], "csr"
    )


def objectives(work: Workload, path: np.ndarray, alphas: np.ndarray) -> np.ndarray:
    x, y = design(work), work.data["y"].to_numpy()
    offset = work.data[work.offset].to_numpy() if work.offset else 0
    cumulant = {"binomial": lambda eta: np.logaddexp(0, eta), "poisson": np.exp}[work.family]
    losses = [np.mean(cumulant(eta := x @ b + offset) - y * eta) for b in path]
    return losses + alphas * np.abs(path[:, 1:]).sum(axis=1)


def report(name: str) -> bool:
    work = WORKLOADS[name](np.random.default_rng(0), ROWS)
    null = gk.glm("y ~ 1", work.data, work.family, offset=work.offset)
    top = np.abs((work.data["y"] - null.fitted).to_numpy() @ design(work))[1:].max() / ROWS
    alphas = np.geomspace(top, WEAKEST * top, STEPS)
    seconds, paths = {ours: [], glum: []}, {}
    for tool in seconds:
        tool(work, alphas[:3])  # loads and compiles
    for _ in range(ROUNDS):  # in turn, so that a busy spell falls on both alike
        for tool, times in seconds.items():
            if tool is glum and sum(times) > SLOW:
                continue
            start = time.perf_counter()
            paths[tool] = tool(work, alphas)
            times.append(time.perf_counter() - start)
            time.sleep(0.3)  # lets its idle threads stop spinning
    fast, slow = map(statistics.median, seconds.values())
    excess = objectives(work, paths[ours], alphas) / objectives(work, paths[glum], alphas) - 1
    print(f"\n{name} lasso path\n  glmkit {fast:8.3f} s\n  glum   {slow:8.3f} s")
    checks = {
        f"{slow / fast:.1f}x, target {TARGET}x": slow / fast >= TARGET,
        f"objective over glum's, less 1: {excess.min():.0e} to {excess.max():.0e}": excess.max()
        <= SAME,
    }
    print("  " + "; ".join(f"{text}: {'ok' if ok else 'MISSED'}" for text, ok in checks.items()))
    return all(checks.values())


if __name__ == "__main__":
    print(", ".join(f"{name} {version(name)}" for name in ("glmkit", "glum")))
    results = [report(name) for name in sys.argv[1:] or ("dense", "insurance")]
    sys.exit(0 if all(results) else 1)
