"""Time more kinds of fit beside their fastest peers: fits.py [CASE ...] [--threads N].

The script exits with 1 if a lead is under its target, or if the answers disagree.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import peers
from peers import TOLERANCE, Answer, Tool, in_order
from runner import Runner
from scipy.special import expit
from speed import compared
from workloads import Workload, _predictors

POWER, FOLDS, ALPHAS, CLUSTERS = 1.5, 10, 100, 1000
ROUNDS, SLOW = 5, 1.5  # a tool that takes over this many seconds is timed in only one round


def drawn(family: str, rows: int, numeric: int, levels=(), link: str | None = None) -> Workload:
    rng = np.random.default_rng(0)
    data, eta, numeric, factors = _predictors(rng, rows, numeric, levels)
    draws = {
        "gaussian": lambda: eta + rng.standard_normal(rows),
        "binomial": lambda: rng.binomial(1, expit(eta - 0.5)),
        "poisson": lambda: rng.poisson(np.exp(eta + 0.5)),
        "zero_inflated_poisson": lambda: rng.poisson(np.exp(eta + 1)) * (rng.random(rows) > 0.3),
        "tweedie": lambda: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
    }
    return Workload(data.assign(y=draws[family]().astype(float)), numeric, factors, family, link)


def with_clusters() -> Workload:
    work = drawn("gaussian", 500_000, 10)
    clusters = np.random.default_rng(1).integers(CLUSTERS, size=len(work.data))
    return replace(work, data=work.data.assign(cluster=clusters))


def with_folds(correlated: bool) -> Workload:
    """Return data in which a tenth of the columns matter, and the folds that both tools use."""
    work, rng = drawn("gaussian", 5_000, 200), np.random.default_rng(1)
    if not correlated:  # on which coordinate descent is at its best
        work.data[work.numeric] = rng.standard_normal((len(work.data), len(work.numeric)))
        work = replace(work, data=work.data.copy())
    rows, signal = len(work.data), work.data[work.numeric[:20]] @ rng.normal(0, 0.3, 20)
    y, fold = signal + rng.standard_normal(rows), np.arange(rows) % FOLDS
    return replace(work, data=work.data.assign(y=y, fold=fold))


def slopes(work: Workload) -> Answer:
    """Find every level's coefficient and error too, but return only what the peer gives."""
    import glmkit as gk

    fit = gk.glm(work.formula, work.data, work.family)
    return fit.coef[work.numeric].to_numpy(), fit.se[work.numeric].to_numpy()


def after_a_bar(work: Workload) -> Answer:
    """Absorb the factors, as the peer does."""
    return peers.glmkit(replace(work, factors=[], absorbed=tuple(work.factors)))


def clustered(work: Workload) -> Answer:
    import glmkit as gk

    fit = gk.glm(work.formula, work.data).robust("HC1", cluster="cluster")
    return fit.coef.to_numpy(), fit.se.to_numpy()


def lasso(work: Workload) -> Answer:
    """Return the coefficients, with the errors of least squares as the unit of agreement."""
    import glmkit as gk

    penalty = gk.ElasticNet("cv", standardize=False, folds="fold")
    coef = gk.glm(work.formula, work.data, penalty=penalty).coef.to_numpy()
    return coef, np.full(len(coef), len(work.data) ** -0.5)


def lasso_cv(work: Workload) -> Answer:
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    model = LassoCV(eps=1e-4, alphas=ALPHAS, cv=PredefinedSplit(work.data["fold"]))
    model.fit(work.data[work.numeric].to_numpy(), work.data["y"].to_numpy())
    return np.append(model.intercept_, model.coef_), None


def cholesky(work: Workload) -> Answer:
    from sklearn.linear_model import Ridge

    model = Ridge(alpha=0, solver="cholesky")
    model.fit(work.data[work.numeric].to_numpy(), work.data["y"].to_numpy())
    return np.append(model.intercept_, model.coef_), None


def glum_given_power(work: Workload) -> Answer:
    return peers.glum(replace(work, family=f"tweedie ({POWER})", link="log"))


def feols(work: Workload) -> Answer:
    import pyfixest as pf

    formula = replace(work, factors=[], absorbed=tuple(work.factors)).formula
    errors = {"CRV1": "cluster"} if "cluster" in work.data else "iid"
    fit = pf.feols(formula, work.data, errors, lean=True)
    return fit.coef().to_numpy(), fit.se().to_numpy()


def probit(work: Workload) -> Answer:
    """Return no errors, since those of statsmodels are from the observed information."""
    import statsmodels.formula.api as smf

    fit = smf.probit(work.formula, work.data).fit(disp=False, tol=TOLERANCE)
    return in_order(work, fit.params), None


def zero_inflated(work: Workload) -> Answer:
    from statsmodels.discrete.count_model import ZeroInflatedPoisson

    model = ZeroInflatedPoisson.from_formula(work.formula, work.data)
    fit = model.fit(disp=False, gtol=1e-6, maxiter=500)
    return np.roll(fit.params, -1), None


class Case(NamedTuple):
    build: Callable[[], Workload]
    target: float  # how many times faster than the fastest peer glmkit must be
    peers: dict[str, Tool]
    ours: Tool = peers.glmkit


_LOGISTIC = {name: tool for name, tool in peers.PEERS["dense"].items() if "scikit" in name}
_TWO_FACTORS = partial(drawn, "gaussian", 500_000, 5, (3_000, 2_000))
CASES = {
    "tweedie": Case(partial(drawn, "tweedie", 200_000, 10), 0.5, {"glum": glum_given_power}),
    "two_factors": Case(_TWO_FACTORS, 3, {"pyfixest": feols}, slopes),
    "two_absorbed": Case(_TWO_FACTORS, 3, {"pyfixest": feols}, after_a_bar),
    "lasso_cv": Case(partial(with_folds, False), 2, {"scikit-learn": lasso_cv}, lasso),
    "lasso_correlated": Case(partial(with_folds, True), 2, {"scikit-learn": lasso_cv}, lasso),
    "poisson_20000": Case(partial(drawn, "poisson", 20_000, 3, (20, 50)), 3, {"glum": peers.glum}),
    "poisson_3000": Case(partial(drawn, "poisson", 3_000, 3, (20, 50)), 3, {"glum": peers.glum}),
    "least_squares": Case(
        partial(drawn, "gaussian", 1_000_000, 20), 1.5, {"scikit-learn": cholesky}
    ),
    "wide_logistic": Case(partial(drawn, "binomial", 20_000, 1_000), 1.5, _LOGISTIC),
    "clustered": Case(with_clusters, 3, {"pyfixest": feols}, clustered),
    "probit": Case(
        partial(drawn, "binomial", 500_000, 10, (), "probit"), 3, {"statsmodels": probit}
    ),
    "zero_inflated": Case(
        partial(drawn, "zero_inflated_poisson", 100_000, 5), 3, {"statsmodels": zero_inflated}
    ),
}


def report(name: str, threads: int | None) -> bool:
    case = CASES[name]
    tools = {"glmkit": case.ours, **case.peers}
    runners = {key: Runner.start(case.build, tool, threads) for key, tool in tools.items()}
    for runner in runners.values():
        runner.ask("ready")
    first = {key: runner.time() for key, runner in runners.items()}  # which loads and compiles
    for count in range(ROUNDS):
        for key, runner in runners.items():  # in turn, so that a busy spell falls on all alike
            if not count or min(first[key], *runner.seconds) < SLOW:
                runner.seconds.append(runner.time("burst"))
    for runner in runners.values():
        runner.process.kill()
    print(f"\n{name}")
    ratios, agree = compared(runners.pop("glmkit"), runners)
    lead = min(ratios.values(), default=np.nan)
    claims = {f"{lead:.1f}x, target {case.target}x": lead >= case.target, "answers agree": agree}
    print("  " + "; ".join(f"{text}: {'ok' if ok else 'MISSED'}" for text, ok in claims.items()))
    return all(claims.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, help="for each tool; by default, one for each core")
    asked = parser.parse_args()
    if unknown := [name for name in asked.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}")
    results = [report(name, asked.threads) for name in asked.cases or CASES]
    sys.exit(0 if all(results) else 1)
