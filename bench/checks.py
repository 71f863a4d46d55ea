"""How often `check()` fires: checks.py PART [REPLICATES [PATTERN]].

misfits: the right and wrong models of misfits.py.  faults: other things that can be wrong.
alarms: right models of every family on several designs. PATTERN picks rows and designs by name.
ridge: right and wrong models with a ridge penalty.  bounds: right models whose bounds bind.
speed: the time and memory of one check.
"""

from __future__ import annotations

import os
import re
import sys
import timeit
import tracemalloc
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import Any, NamedTuple
from zlib import crc32

import misfits
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

import glmkit as gk

Draw = Callable[[np.random.Generator, np.ndarray, pd.DataFrame], np.ndarray]
MEAN = {"curvature", "link"}
# The least power, and the checks that name the true cause.
TARGETS = {
    "overdispersed": (60, {"dispersion"}),
    "curved": (28, MEAN),
    "extra_zeros": (70, {"zeros"}),
    "lognormal": (60, {"shape", "outliers"}),
    "curved_logit": (50, MEAN),
}


def counts(r: np.random.Generator, eta: np.ndarray, theta: Any = 2) -> np.ndarray:
    return r.negative_binomial(theta, theta / (theta + np.exp(eta)))


def hurdle(r: np.random.Generator, draw: Callable[[], np.ndarray]) -> np.ndarray:
    y = draw()
    while not y.all():
        y = np.where(y > 0, y, draw())
    return y * kept(r, y)


def kept(r: np.random.Generator, like: np.ndarray) -> np.ndarray:
    return r.random(len(like)) > 0.25


def amounts(r: np.random.Generator, eta: np.ndarray, d: pd.DataFrame) -> np.ndarray:
    return r.gamma(r.poisson(d.w * np.exp(eta / 2)), np.exp(eta / 2) / d.w)


def shares(r: np.random.Generator, eta: np.ndarray, d: pd.DataFrame) -> np.ndarray:
    d["y2"], d["y3"] = r.gamma([[2], [3]], size=(2, len(d)))
    return r.gamma(np.exp(eta))


# A draw of y given eta and the table, in which w is the prior weight or the number of trials.
RIGHT: dict[str, Draw] = {
    "gaussian": lambda r, eta, d: r.normal(eta, d.w**-0.5),
    "binomial": lambda r, eta, d: r.binomial(d.w, expit(eta - 1)),
    "poisson": lambda r, eta, d: r.poisson(d.w * np.exp(eta)) / d.w,
    "gamma": lambda r, eta, d: r.gamma(d.w, np.exp(eta) / d.w),
    "exponential": lambda r, eta, d: r.exponential(np.exp(eta)),
    "inverse_gaussian": lambda r, eta, d: r.wald(np.exp(eta), 3 * d.w),
    "quasipoisson": lambda r, eta, d: counts(r, eta + np.log(d.w), d.w * np.exp(eta)) / d.w,
    "quasibinomial": lambda r, eta, d: r.beta(
        *((4 * d.w - 1).to_numpy() * expit([eta - 1, 1 - eta]))
    ),
    "negative_binomial": lambda r, eta, d: counts(r, eta),
    "tweedie": amounts,
    "beta": lambda r, eta, d: r.beta(8 * d.w * expit(eta), 8 * d.w * expit(-eta)),
    "student_t": lambda r, eta, d: eta + r.standard_t(4, len(d)) * d.w**-0.5,
    "multinomial": lambda r, eta, d: np.argmax(r.gumbel([0 * eta, eta - 1, 1 - eta]), 0),
    "ordinal": lambda r, eta, d: np.digitize(eta + r.logistic(size=len(d)), [0, 1, 2]),
    "dirichlet": shares,
    "zero_inflated_poisson": lambda r, eta, d: r.poisson(np.exp(eta)) * kept(r, eta),
    "zero_inflated_negative_binomial": lambda r, eta, d: counts(r, eta) * kept(r, eta),
    "hurdle_poisson": lambda r, eta, d: hurdle(r, lambda: r.poisson(np.exp(eta))),
    "hurdle_negative_binomial": lambda r, eta, d: hurdle(r, lambda: counts(r, eta)),
    "gaussian, log": lambda r, eta, d: r.lognormal(eta, d.w**-0.5),
    "gaussian, dispersion": lambda r, eta, d: r.normal(eta, np.exp(d.x / 2) * d.w**-0.5),
    "gamma, dispersion": lambda r, eta, d: r.gamma(d.w * np.exp(d.x), np.exp(eta - d.x) / d.w),
}
WEIGHTED = {"gaussian", "poisson", "gamma", "inverse_gaussian", "tweedie", "beta", "student_t"}
WEIGHTED |= {"quasipoisson", "quasibinomial"}
CAN_BE_SPARSE = {"binomial", "poisson", "quasipoisson", "negative_binomial", "tweedie"}
CAN_BE_SPARSE |= {"zero_inflated_poisson"}


class Design(NamedTuple):
    rows: int
    levels: int = 0  # of a factor, which comes with weights, an offset and a skewed predictor
    intercept: float = 1.0
    share: float = 1.0  # of the replicates


DESIGNS = {
    "30": Design(30),
    "200, factor": Design(200, levels=6),
    "200, sparse": Design(200, intercept=-2),
    "2,000": Design(2000),
    "2,000, 100 levels": Design(2000, levels=100, share=0.25),
    "5,000, sparse": Design(5000, intercept=-4),
    "100,000": Design(100_000, share=0.1),
    "60,000, 300 levels": Design(60_000, levels=300, share=0.25),
}


# The rows, and the predictors beside x and z.
RIDGE_DESIGNS = {"narrow": (100, 4), "long": (2000, 4), "wide": (40, 40)}
RIDGE_MODELS = ["gaussian", "binomial", "poisson", "funnel", "strong curve", "very overdispersed"]


class Fault(NamedTuple):
    family: str
    draw: Draw
    cause: set[str]
    rows: int = 200
    formula: str = "y ~ x + z"


FAULTS = {
    "funnel": Fault("gaussian", lambda r, eta, d: r.normal(eta, np.exp(d.x / 3)), {"spread"}),
    "t tails": Fault("gaussian", RIGHT["student_t"], {"shape", "outliers"}),
    "one slip": Fault("gaussian", lambda r, eta, d: r.normal(eta) + 6 * (d.t == 7), {"outliers"}),
    "wave": Fault("gaussian", lambda r, eta, d: r.normal(eta + np.sin(7 * d.x) / 2), {"curvature"}),
    "serial": Fault(
        "gaussian",
        lambda r, eta, d: eta + lfilter([1], [1, -0.25], r.normal(0 * eta)),
        {"dependence"},
    ),
    "clustered": Fault(
        "binomial",
        lambda r, eta, d: r.binomial(1, expit(eta - 1 + r.normal(size=20)[d.c])),
        {"dependence"},
    ),
    "underdispersed": Fault(
        "poisson", lambda r, eta, d: r.binomial(10, np.exp(eta) / 10), {"dispersion"}
    ),
    "very overdispersed": Fault("poisson", lambda r, eta, d: counts(r, eta, 0.7), {"dispersion"}),
    "many zeros": Fault(
        "poisson", lambda r, eta, d: r.poisson(np.exp(eta + 1)) * kept(r, eta), {"zeros"}
    ),
    "strong curve": Fault(
        "poisson", lambda r, eta, d: r.poisson(np.exp(eta + 2 * d.x**2)), {"curvature"}
    ),
    "inflated": Fault(
        "negative_binomial", lambda r, eta, d: counts(r, eta + 1, 4) * kept(r, eta), {"zeros"}
    ),
    "cloglog": Fault(
        "binomial", lambda r, eta, d: r.binomial(1, -np.expm1(-np.exp(3 * eta - 3))), {"link"}, 2000
    ),
    "identity": Fault("gamma", lambda r, eta, d: r.gamma(8, eta / 8), {"link"}, 2000),
    "product": Fault(
        "gaussian", lambda r, eta, d: r.normal(eta + 0.7 * d.x * d.z), {"interaction"}
    ),
    "offset": Fault(
        "poisson",
        lambda r, eta, d: r.poisson(np.exp(eta) * (d.c + 1) ** 0.9),
        {"offset"},
        formula="y ~ x + z + offset(log(c + 1))",
    ),
    "few knots": Fault(
        "gaussian",
        lambda r, eta, d: r.normal(eta + np.sin(3 * d.x) + 0.6 * np.sin(10 * d.x)),
        {"basis"},
        formula="y ~ s(x, k=5) + z",
    ),
}


def table(
    r: np.random.Generator, design: Design, weighted: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    n = design.rows
    d = pd.DataFrame(r.uniform(-1, 1, (n, 2)), columns=["x", "z"])
    d = d.assign(w=1, o=0.0, t=np.arange(n), c=r.integers(20, size=n))
    eta = design.intercept + 0.5 * d.x - 0.3 * d.z
    if design.levels:
        d["g"], d["v"] = r.integers(design.levels, size=n), r.lognormal(size=n)
        d["w"], d["o"] = r.integers(1, 6, n) if weighted else 1, np.log(r.uniform(0.3, 2, n))
        eta += r.normal(0, 0.3, design.levels)[d.g]
    return d, eta.to_numpy()


def alarm(name: str, label: str, replicate: int) -> tuple[float, str | None]:
    r = np.random.default_rng([crc32(f"{name} {label}".encode()), replicate])
    design, (family, _, extra) = DESIGNS[label], name.partition(", ")
    d, eta = table(r, design, family in WEIGHTED or family == "binomial")
    options: dict[str, Any] = {
        "family": family,
        "dispersion": "~ x" if extra == "dispersion" else None,
    }
    if family == "tweedie":
        options["family"] = gk.family(family, power=1.5)
    if design.levels:
        options["weights" if family in WEIGHTED else "trials"] = "w" if d.w.max() > 1 else None
        if family not in ("multinomial", "dirichlet"):
            options["offset"], eta = "o", eta + d.o.to_numpy()
    d["y"] = RIGHT[name](r, eta, d)
    left = "y + y2 + y3" if family == "dirichlet" else "log(y)" if extra == "log" else "y"
    formula = f"{left} ~ x + z" + " + v + C(g)" * bool(design.levels)
    return checked(formula, d, options, *(("t", "c") if design.levels else ()))


def fault(name: str, replicate: int) -> tuple[float, str | None]:
    r, (family, draw, _, rows, formula) = (
        np.random.default_rng([crc32(name.encode()), replicate]),
        FAULTS[name],
    )
    d, eta = table(r, Design(rows), False)
    d["y"] = draw(r, eta, d)
    columns = {"serial": ("t",), "clustered": (None, "c")}.get(name, ())
    return checked(formula, d, {"family": family}, *columns)


def ridge(name: str, design: str, alpha: Any, replicate: int) -> tuple[float, str | None]:
    r = np.random.default_rng([crc32(f"{name} {design}".encode()), replicate])
    family, draw = FAULTS[name][:2] if name in FAULTS else (name, RIGHT[name])
    rows, further = RIDGE_DESIGNS[design]
    d, eta = table(r, Design(rows), False)
    more = pd.DataFrame(r.normal(size=(rows, further))).add_prefix("v")
    d["y"] = draw(r, eta + more.to_numpy() @ r.normal(0, 0.4 / further**0.5, further), d)
    options = {"family": family, "penalty": gk.ElasticNet(alpha, 0, folds=5)}
    return checked(" + ".join(["y ~ x + z", *more]), d.join(more), options)


def bounded(name: str, rows: int, replicate: int) -> tuple[float, str | None]:
    """The true slopes of x and v are on their bounds, so that each binds in half of the fits."""
    r = np.random.default_rng([crc32(f"{name} {rows}".encode()), replicate])
    d, eta = table(r, Design(rows), False)
    d["v"], d["y"] = r.normal(size=rows), RIGHT[name](r, eta, d)
    bounds = {"x": (0.5, None), "v": (0, None)}
    return checked("y ~ x + z + v", d, {"family": name, "bounds": bounds})


def misfit(name: str, replicate: int) -> tuple[float, str | None]:
    return checked("y ~ x1 + x2", misfits.draw(name, replicate), {"family": misfits.FITTED[name]})


def checked(formula: str, d: pd.DataFrame, options: Any, *columns: Any) -> tuple[float, str | None]:
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    try:
        fit = gk.glm(formula, d, **options)
    except (gk.ConvergenceError, gk.InputError):  # as when 30 rows hold no zero
        return np.nan, None
    result = fit.check(*columns)
    return result.p_value, result.diagnosis


def speed() -> bool:
    seconds = []
    for rows in (100_000, 1_000_000):
        r = np.random.default_rng(0)
        d, eta = table(r, Design(rows), False)
        d["g"], d["v"] = r.choice(list("abcde"), rows), r.normal(size=rows)
        fit = gk.glm("y ~ x + z + v + g", d.assign(y=r.poisson(np.exp(eta))), "poisson")
        seconds.append(min(timeit.repeat(fit.check, number=1, repeat=4)))
        tracemalloc.start()
        fit.check()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{rows:>9,} rows {seconds[-1]:6.2f} s {peak / 1e6:5.0f} MB")
    return seconds[0] > 1 or seconds[1] > 13 * seconds[0]


def main(part: str, replicates: int = 1000, pattern: str = "") -> bool:
    if part == "speed":
        return speed()
    os.environ["GLMKIT_THREADS"] = "1"
    pool, missed = ProcessPoolExecutor(), False

    def run(
        label: str, one: Callable[[int], Any], count: int, cause: set[str] | None, least: int
    ) -> None:
        nonlocal missed
        if not re.search(pattern, label):
            return
        results = [x for x in pool.map(one, range(count), chunksize=5) if x[0] == x[0]]
        blamed = Counter(diagnosis for p, diagnosis in results if p < 0.05)
        fired = 100 * blamed.total() / len(results)
        line = f"{label:52}{fired:6.1f}% of {len(results):4}"
        if cause:
            right = 100 * sum(blamed[name] for name in cause) / max(blamed.total(), 1)
            line, ok = f"{line}  cause named {right:3.0f}%", fired >= least and right >= 70
        else:
            ok = least <= fired <= 7
        missed |= not ok
        print(line, "" if ok else f"MISSED {dict(blamed)}", flush=True)

    parts = {"misfits": misfits.FITTED, "faults": FAULTS, "alarms": RIGHT, "ridge": RIDGE_MODELS}
    parts["bounds"] = ["gaussian", "binomial", "poisson", "gamma"]
    for name in parts[part]:
        if part == "misfits":
            least, cause = TARGETS.get(name, (2, None))
            run(name, partial(misfit, name), replicates, cause, least)
        elif part == "faults":
            run(name, partial(fault, name), replicates, FAULTS[name].cause, 0)
        elif part == "bounds":
            for rows in (100, 1000):
                run(f"{name}: {rows} rows", partial(bounded, name, rows), replicates, None, 0)
        elif part == "ridge":
            cause = FAULTS[name].cause if name in FAULTS else None
            for rows, alpha in product(RIDGE_DESIGNS, ("cv", 0.5)):
                one = partial(ridge, name, rows, alpha)
                run(f"{name}: {rows}, alpha {alpha}", one, replicates, cause, 0)
        else:
            for label, design in DESIGNS.items():
                if design.intercept > 0 or name in CAN_BE_SPARSE:
                    count = round(replicates * design.share)
                    run(f"{name}: {label}", partial(alarm, name, label), count, None, 0)
    return missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:3]), *sys.argv[3:]))
