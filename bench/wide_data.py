"""Shapes drawn from a seed, and a response of each family on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

import numpy as np
from scipy.special import expit
from workloads import Workload, _predictors

SIZES = {"small": (100, 1_000), "middle": (3_000, 30_000), "large": (80_000, 250_000)}
TRIALS, POWER = 12, 1.5
_ROWS_FOR_A_LEVEL = 40  # at the least, on average, so that few fits are separated


class Shape(NamedTuple):
    rows: int
    numeric: int
    levels: tuple[int, ...] = ()

    @classmethod
    def drawn(cls, rng: np.random.Generator, size: str) -> Shape:
        def between(low: float, high: float) -> int:
            return round(np.exp(rng.uniform(np.log(low), np.log(high))))

        rows = between(*SIZES[size])
        most = min(max(rows // _ROWS_FOR_A_LEVEL, 3), 60)
        levels = tuple(between(3, most) for _ in range(rng.integers(3)))
        return cls(rows, between(2, min(rows // 20, 30)), levels)

    def __str__(self) -> str:
        factors = f", {' and '.join(f'{n:,}' for n in self.levels)} levels" if self.levels else ""
        return f"{self.rows:,} x {self.numeric}{factors}"


@dataclass(frozen=True)
class Model(Workload):
    def fitted(self, **arguments):
        import glmkit as gk

        formula = self.formula
        if self.family == "dirichlet":
            formula = formula.replace("y ~", "y + y2 + y3 ~")
        if self.family == "beta_binomial":
            arguments["trials"] = TRIALS
        return gk.glm(formula, self.data, self.family, self.link, **arguments)


def generator(seed: int, *names: str) -> np.random.Generator:
    """Return a generator of a case's own, so that it is the same whichever others are run."""
    return np.random.default_rng([seed, *(crc32(name.encode()) for name in names)])


def model(family: str, shape: Shape, rng: np.random.Generator) -> Model:
    data, eta, numeric, factors = _predictors(rng, *shape)
    data["y"] = RESPONSES[family](rng, eta).astype(float)
    if family == "dirichlet":
        data["y2"], data["y3"] = rng.gamma([[2], [3]], size=(2, shape.rows))
        data[["y", "y2", "y3"]] /= data[["y", "y2", "y3"]].to_numpy().sum(axis=1, keepdims=True)
    link = "log" if family in ("gamma", "exponential", "inverse_gaussian") else None
    return Model(data, numeric, factors, family, link)


def _counts(rng, eta):
    return rng.poisson(np.exp(eta + 1))


def _overdispersed(rng, eta):
    return rng.poisson(rng.gamma(2, np.exp(eta + 1) / 2))


def _gamma(rng, eta):
    return rng.gamma(3, np.exp(eta) / 3)


def _shares(rng, eta):
    return rng.beta(12 * expit(eta / 2), 12 * expit(-eta / 2))


def _shares_with_ends(rng, eta):
    latent = eta / 2 + rng.logistic(size=len(eta))
    return np.select([latent < -2, latent > 2], [0, 1], _shares(rng, eta))


def _classes(rng, eta):
    return np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0, 1])


def _with_zeros(draw: Callable) -> Callable:
    return lambda rng, eta: draw(rng, eta) * (rng.random(len(eta)) > 0.3)


RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "poisson": _counts,
    "gamma": _gamma,
    "exponential": lambda rng, eta: rng.exponential(np.exp(eta)),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta / 2), 5),
    "weibull": lambda rng, eta: np.exp(eta) * rng.weibull(2, len(eta)),
    "quasipoisson": _overdispersed,
    "quasibinomial": _shares,
    "negative_binomial": _overdispersed,
    "negative_binomial_1": lambda rng, eta: rng.negative_binomial(np.exp(eta + 1) / 2, 1 / 3),
    "tweedie": lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
    "beta": _shares,
    "ordered_beta": _shares_with_ends,
    "beta_binomial": lambda rng, eta: rng.binomial(TRIALS, _shares(rng, eta)),
    "student_t": lambda rng, eta: eta + rng.standard_t(4, len(eta)),
    "multinomial": _classes,
    "ordinal": _classes,
    "dirichlet": lambda rng, eta: rng.gamma(3 * np.exp(eta / 2)),
    "zero_inflated_poisson": _with_zeros(_counts),
    "zero_inflated_negative_binomial": _with_zeros(_overdispersed),
    "hurdle_poisson": _with_zeros(_counts),
    "hurdle_negative_binomial": _with_zeros(_overdispersed),
    "hurdle_gamma": _with_zeros(_gamma),
    "hurdle_lognormal": _with_zeros(lambda rng, eta: rng.lognormal(eta, 0.5)),
}
