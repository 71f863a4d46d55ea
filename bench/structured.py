"""Time fits with random effects, smooths and absorbed factors beside their peers, for speed.py.

Every tool goes from a frame to the coefficients and their standard errors, by Laplace's
approximation or by REML. Each peer is asked for no more than that.
"""

from __future__ import annotations

import inspect
import logging
import re
import shutil
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from peers import TOLERANCE, Answer, Tool
from runner import PATIENCE, Runner
from structured_workloads import STRUCTURED
from workloads import Workload


class Target(NamedTuple):
    """How many times faster than a peer glmkit must be, and how many times it aims to be."""

    reach: float
    aim: float
    peer: str | None = None  # by default, the fastest


class Agreement(NamedTuple):
    coef: float  # in standard errors
    se: float  # relative


TARGETS = {
    "grouped": Target(5, 12),
    "slopes": Target(15, 50),
    "crossed": Target(10, 30),
    "nested": Target(5, 15),
    "small_mixed": Target(5, 20, "lme4"),
    "additive": Target(12, 30),
    "small_additive": Target(2, 2, "gam"),
    "two_way": Target(3, 6),
}
DEFAULT = "glmkit, default quadrature"
DEFAULT_COST = 4  # times that of Laplace's approximation
SLOW = 4  # seconds; a peer slower than this is timed once
CLOSE = Agreement(0.01, 1e-3)
# lme4 stops its iterations early, GPBoost's standard errors are approximate, and bam rounds x.
LOOSE = {
    "bam": Agreement(0.1, 0.02),
    "lme4": Agreement(0.05, 0.02),
    **dict.fromkeys(("gpboost", "gpboost, Cholesky"), Agreement(0.1, 0.02)),
}
# With crossed groups, GPBoost's default iterative method makes the intercept's standard error about
# 40% smaller than its own Cholesky method does, and than every other tool does.
ASTRAY = ("crossed", "gpboost")
# On many rows the peers centre their smooths only roughly, and their intercepts take up the rest.
UNCENTRED = "additive"


def glmkit(work: Workload, **options: int) -> Answer:
    import glmkit as gk

    fit = gk.glm(work.formula, work.data, work.family, work.link, **options)
    return fit.coef.to_numpy(), fit.se.to_numpy()


def glmm(work: Workload) -> Answer:
    import glmm

    # By default it refits a Poisson model without each term, for tests that are not wanted here.
    fit = glmm.fit(work.data, work.formula, work.family, satterthwaite=False, anova_test="Wald")
    return np.asarray(fit.beta), np.asarray(fit.se)


def gamrs(work: Workload) -> Answer:
    """It is given a factor as dummy columns, and its quicker criterion where there is one."""
    import gamrs

    x = pd.get_dummies(work.data[[*work.smooth, *work.factors]], drop_first=True, dtype=float)
    dummies = [name for name in x if name not in work.smooth]
    terms = [
        *map(gamrs.ParametricTerm, dummies),
        *(gamrs.CrTerm(name, k=10) for name in work.smooth),
    ]
    method = "REML" if work.family == "gaussian" else "fREML"
    fit = gamrs.Gam(terms=terms, family=work.family, method=method).fit(x, work.data["y"])
    plain = slice(1 + len(dummies))
    return np.asarray(fit.coef_)[plain], np.sqrt(np.diag(fit.vcov_))[plain]


def gpboost(work: Workload, method: str = "default") -> Answer:
    """It has no correlated effects. It has no REML either, which matters little at this size."""
    import gpboost

    gpboost.register_logger(logging.getLogger("gpboost"))
    codes = []
    for term in work.random:
        level = 0
        for name in re.fullmatch(r"\(1\|(.+)\)", term)[1].split("/"):
            factor = work.data[name].cat
            level = level * len(factor.categories) + factor.codes.to_numpy(np.int64)
            codes.append(level)
    likelihood = {"binomial": "bernoulli_logit", "gaussian": "gaussian"}[work.family]
    model = gpboost.GPModel(
        likelihood, group_data=np.column_stack(codes), matrix_inversion_method=method
    )
    x = np.column_stack([np.ones(len(work.data)), work.data[work.numeric]])
    model.fit(work.data["y"].to_numpy(), x, params={"delta_rel_conv": TOLERANCE})
    return tuple(model.get_coef(std_err=True).to_numpy())


def fixest_like(work: Workload, package: str) -> Answer:
    module = __import__(package)
    unadjusted = module.ssc(k_adj=False, G_adj=False)
    fit = module.fepois(
        work.formula, work.data, "iid", ssc=unadjusted, iwls_tol=TOLERANCE, lean=True
    )
    return fit.coef().to_numpy(), fit.se().to_numpy()


TOOLS: dict[str, Tool] = {
    "glmm": glmm,
    "gamrs": gamrs,
    "gpboost": gpboost,
    "gpboost, Cholesky": partial(gpboost, method="cholesky"),
    "fereg": partial(fixest_like, package="fereg"),
    "pyfixest": partial(fixest_like, package="pyfixest"),
}
# The likely fastest comes first, as it sets the others' time limit. Those not in TOOLS are R's.
PEERS = {
    "grouped": ["glmm", "gpboost", "glmmTMB", "lme4"],
    "slopes": ["glmm", "glmmTMB", "lme4"],
    "crossed": ["gpboost", "gpboost, Cholesky", "glmm", "glmmTMB", "lme4"],
    "nested": ["glmm", "gpboost", "lme4", "glmmTMB"],
    "small_mixed": ["glmm", "gpboost", "lme4", "glmmTMB"],
    "additive": ["bam", "gamrs"],
    "small_additive": ["gamrs", "gam"],
    "two_way": ["fereg", "pyfixest", "fixest"],
}


def build(workload: str, size: float, warmed: Tool | None = None) -> Workload:
    """Make the workload, after a small fit that lets a tool load and compile its code."""
    make = STRUCTURED[workload]
    if warmed:
        warmed(make(np.random.default_rng(0), 2000))
    rows = inspect.signature(make).parameters["rows"].default
    return make(np.random.default_rng(0), max(round(rows * size), 500))


def measure(workload: str, size: float, patience: float | None) -> dict[str, Runner]:
    """Time every tool. A peer is stopped once it is clearly not the fastest, by default."""
    data = partial(build, workload, size)
    work = data()
    ours = {"glmkit": glmkit}
    if work.random:
        ours = {"glmkit": partial(glmkit, quadrature=1), DEFAULT: glmkit}
    runners = {name: Runner.start(data, tool) for name, tool in ours.items()}
    for runner in runners.values():
        runner.time(patience=10 * PATIENCE)  # a first fit may have to compile
    quick, limit = list(runners.values()), PATIENCE
    for name in PEERS[workload]:
        if name in TOOLS:
            runner = Runner.start(partial(data, TOOLS[name]), TOOLS[name])
            runner.ask("ready")
        elif shutil.which("Rscript"):
            runner = Runner.start_r(work, name)
        else:
            continue
        runners[name] = runner
        seconds = runner.time(patience=patience or limit)
        limit = min(limit, max(8, 1.25 * seconds))
        if seconds < SLOW:
            quick.append(runner)
        else:
            runner.seconds.append(seconds)
            runner.process.kill()
    for _ in range(5):
        for runner in quick:  # in turn, so that a busy spell falls on every tool alike
            runner.seconds.append(runner.time("burst" if workload.startswith("small") else "once"))
    for runner in quick:
        runner.process.kill()
    return runners


def report(workload: str, size: float, patience: float | None) -> bool:
    print(f"\n{workload}" + ("" if size == 1 else f", on {size:.1%} of its rows"))
    runners = measure(workload, size, patience)
    ours, leads, agree = runners["glmkit"], {}, True
    for name, runner in runners.items():
        if runner.failure:
            print(f"  {name:30}{runner.failure}")
            if runner is ours:
                return False
            continue
        ratio = runner.median / ours.median
        line = f"  {name:30}{runner.median:9.4f} s on {runner.cores:.1f} cores {ratio:7.1f}x"
        if name in PEERS[workload]:
            (coef, se), (theirs, their_se) = ours.answer, runner.answer
            se_gaps, astray = np.abs(their_se / se - 1), (workload, name) == ASTRAY
            gaps, uncentred = np.abs((theirs - coef) / se), workload == UNCENTRED
            gap = Agreement(gaps[int(uncentred) :].max(), se_gaps[int(astray) :].max())
            agree &= bool(np.less(gap, LOOSE.get(name, CLOSE)).all())
            leads[name] = ratio
            line += f"  differs by {gap.coef:.0e} se, standard errors by {gap.se:.0e}"
            if uncentred:
                line += f" (the intercept by {gaps[0]:.0e} se, which is not judged)"
            if astray:
                line += f" (the intercept's by {se_gaps[0]:.0e}, which is not judged)"
        print(line)
    target = TARGETS[workload]
    peer = target.peer or min(leads, key=leads.get, default="any peer")
    claims = {"answers agree": agree and bool(leads)}
    if peer in leads:
        lead = f"{leads[peer]:.1f}x over {peer}"
        claims[f"{lead}, reach {target.reach}x"] = leads[peer] >= target.reach
        print(f"  the aim of {target.aim}x is {'met' if leads[peer] >= target.aim else 'not met'}")
    else:
        print(f"  the lead over {peer} was not measured")
    if default := runners.get(DEFAULT):
        cost = np.inf if default.failure else default.median / ours.median
        claims[f"the default costs {cost:.1f}x, limit {DEFAULT_COST}x"] = cost <= DEFAULT_COST
    for claim, holds in claims.items():
        print(f"{workload}, {claim}: {'ok' if holds else 'MISSED'}")
    return all(claims.values())
