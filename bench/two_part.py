"""The two-part and overdispersed families: two_part.py {speed,alarms} [SIZE [PATTERN]].

speed: a fit to SIZE rows beside its Python peer, in CPU seconds. Each goes from a frame to the
coefficients, and glmkit to their standard errors too.
alarms: how often `check()` finds a problem in SIZE right models, at each number of rows.
PATTERN picks families by name. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import re
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from zlib import crc32

import numpy as np
import pandas as pd
from scipy import optimize
from scipy.special import betaln, digamma, expit, log_expit

import glmkit as gk

LEAD, MOST_ALARMS = 3, 0.07
ALARM_ROWS = (60, 400)
NUMBERS = [f"x{k}" for k in range(10)]
TERMS = " + ".join([*NUMBERS, "g"])


def ordered_beta(r: np.random.Generator, eta: np.ndarray, d: pd.DataFrame) -> np.ndarray:
    latent = eta + r.logistic(size=len(d))
    return np.select([latent < -2, latent > 2], [0, 1], r.beta(6 * expit(eta), 6 * expit(-eta)))


def positive(r: np.random.Generator, d: pd.DataFrame) -> np.ndarray:
    return r.logistic(size=len(d)) > 0.5 * d["x0"].to_numpy() - 1


DRAWS = {
    "hurdle_gamma": lambda r, eta, d: r.gamma(2, np.exp(eta) / 2) * positive(r, d),
    "hurdle_lognormal": lambda r, eta, d: r.lognormal(eta, 0.8) * positive(r, d),
    "negative_binomial_1": lambda r, eta, d: r.negative_binomial(np.exp(1 + eta) / 2, 1 / 3),
    "beta_binomial": lambda r, eta, d: r.binomial(d["n"], r.beta(6 * expit(eta), 6 * expit(-eta))),
    "ordered_beta": ordered_beta,
}


def table(family: str, rows: int, slopes: np.ndarray, seed: int) -> pd.DataFrame:
    r = np.random.default_rng([crc32(family.encode()), rows, seed])
    x, level = r.normal(size=(rows, len(slopes))), r.integers(10, size=rows)
    d = pd.DataFrame(x, columns=NUMBERS[: len(slopes)]).assign(n=r.integers(2, 30, rows))
    eta = x @ slopes
    if len(slopes) == len(NUMBERS):
        d["g"], eta = pd.Categorical.from_codes(level, list("abcdefghij")), eta + level / 20
    return d.assign(y=DRAWS[family](r, eta, d))


def ours(family: str, d: pd.DataFrame, terms: str = TERMS) -> gk.Fit:
    options = {"zeros": f"~ {terms}"} if family.startswith("hurdle") else {}
    options |= {"trials": "n"} if family == "beta_binomial" else {}
    return gk.glm(f"y ~ {terms}", d, family, **options)


def two_fits(d: pd.DataFrame, gamma: bool) -> float:
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    smf.logit(f"zero ~ {TERMS}", d.assign(zero=1.0 * (d["y"] == 0))).fit(disp=0)
    amounts, family = d[d["y"] > 0], sm.families.Gamma(sm.families.links.Log())
    if gamma:
        return smf.glm(f"y ~ {TERMS}", amounts, family=family).fit().params["x0"]
    return smf.ols(f"np.log(y) ~ {TERMS}", amounts).fit().params["x0"]


def negative_binomial_p(d: pd.DataFrame) -> float:
    from statsmodels.discrete.discrete_model import NegativeBinomialP

    model = NegativeBinomialP.from_formula(f"y ~ {TERMS}", d, p=1)
    return model.fit(disp=0, maxiter=200).params["x0"]


def minimized(d: pd.DataFrame, likelihood: Callable, start: list[float]) -> float:
    """`likelihood` gives the log-likelihood, and its slopes in each row's eta and in the rest."""
    x = np.column_stack([np.ones(len(d)), d[NUMBERS], pd.get_dummies(d["g"], drop_first=True)])
    p, y, n = x.shape[1], d["y"].to_numpy(float), d["n"].to_numpy(float)

    def loss(b: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_row, others = likelihood(y, n, x @ b[:p], *b[p:])
        return -value / len(y), -np.append(by_row @ x, others) / len(y)

    return optimize.minimize(loss, np.append(np.zeros(p), start), jac=True).x[1]


def beta_binomial_likelihood(y, n, eta, log_theta):
    theta, p = np.exp(log_theta), expit(eta)
    a, b = theta * p, theta * (1 - p)
    u, v = digamma(a + y) - digamma(a), digamma(b + n - y) - digamma(b)
    in_theta = a @ u + b @ v - theta * (digamma(theta + n) - digamma(theta)).sum()
    return (betaln(a + y, b + n - y) - betaln(a, b)).sum(), (u - v) * a * (1 - p), in_theta


def ordered_beta_likelihood(y, n, eta, log_precision, cut, log_gap):
    precision, gap, inside = np.exp(log_precision), np.exp(log_gap), (y > 0) & (y < 1)
    first, second, count = np.where(y == 0, -1, 1), np.where(y == 1, 1, -1), inside.sum()
    low, high = first * (eta - cut), second * (eta - cut - gap)
    value = log_expit(low) @ (y < 1) + log_expit(high) @ (y > 0) + count * np.log(-np.expm1(-gap))
    low, high = first * expit(-low) * (y < 1), second * expit(-high) * (y > 0)
    p, log_y, log_rest = expit(eta[inside]), np.log(y[inside]), np.log1p(-y[inside])
    a, b = precision * p, precision * (1 - p)
    value += ((a - 1) * log_y + (b - 1) * log_rest - betaln(a, b)).sum()
    u, v = log_y - digamma(a) + digamma(precision), log_rest - digamma(b) + digamma(precision)
    by_row = low + high
    others = [a @ u + b @ v, -by_row.sum(), gap * (count / np.expm1(gap) - high.sum())]
    by_row[inside] += (u - v) * a * (1 - p)
    return value, by_row, others


PEERS = {
    "hurdle_gamma": ("statsmodels", partial(two_fits, gamma=True)),
    "hurdle_lognormal": ("statsmodels", partial(two_fits, gamma=False)),
    "negative_binomial_1": ("statsmodels", negative_binomial_p),
    "beta_binomial": ("SciPy", partial(minimized, likelihood=beta_binomial_likelihood, start=[1])),
    "ordered_beta": (
        "SciPy",
        partial(minimized, likelihood=ordered_beta_likelihood, start=[1, -1, 1]),
    ),
}


def speed(family: str, rows: int = 1_000_000) -> bool:
    d, (name, peer) = table(family, rows, np.linspace(0.3, -0.2, 10), 0), PEERS[family]
    ours(family, d[:300_000])  # loads the compiled loops
    peer(d[:2000])
    start = time.process_time()
    fit = ours(family, d)
    se, middle = fit.se["x0"], time.process_time()
    gap = abs(peer(d) - fit.coef["x0"]) / se
    mine, theirs = middle - start, time.process_time() - middle
    print(
        f"{family:20} {mine:5.2f} s, {name:11} {theirs:5.2f} s: {theirs / mine:4.1f} times faster. "
        f"The slopes differ by {gap:.1g} standard errors."
    )
    return theirs >= LEAD * mine and gap < 0.1


def alarms(family: str, replicates: int = 200) -> bool:
    def fires(rows: int, seed: int) -> bool:
        d = table(family, rows, np.array([0.5, -0.3]), seed)
        return not ours(family, d, "x0 + x1").check(seed=seed).ok

    rates = [np.mean([fires(rows, seed) for seed in range(replicates)]) for rows in ALARM_ROWS]
    each = (f"{rate:5.1%} at {rows} rows" for rate, rows in zip(rates, ALARM_ROWS, strict=True))
    print(f"{family:20} {', '.join(each)}")
    return max(rates) <= MOST_ALARMS


if __name__ == "__main__":
    warnings.simplefilter("ignore", gk.GlmkitWarning)
    part, *rest = sys.argv[1:] or ["speed"]
    run, size = {"speed": speed, "alarms": alarms}[part], map(int, rest[:1])
    sizes, pattern = [*size], "".join(rest[1:])
    met = [run(family, *sizes) for family in DRAWS if re.search(pattern, family)]
    sys.exit(not all(met))
