"""Links, eta = g(mu), written on the scale of eta so that no tail is lost to rounding."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown, unknown


@dataclass(frozen=True)
class Link(ABC):
    """A link function with the derivatives of its inverse."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    @abstractmethod
    def means(self) -> tuple[float, float]:
        """The open interval of means that the link can reach."""

    @abstractmethod
    def __call__(self, mu: Floats) -> Floats: ...

    @abstractmethod
    def inverse(self, eta: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, eta: Floats, mu: Floats) -> Floats | float:
        """Return d mu / d eta."""

    def second_derivative_ratio(self, eta: Floats) -> Floats | float:
        """Return the second derivative of mu over its first, by differences unless overridden."""
        h = 1e-5 * (np.abs(eta) + 1e-3)
        below, here, above = (self.slope(x, self.inverse(x)) for x in (eta - h, eta, eta + h))
        return (above - below) / (2 * h * here)

    def rate(self, eta: Floats, mu: Floats) -> Floats | float:
        """Return d log mu / d eta."""
        return self.slope(eta, mu) / mu

    def log_mean(self, eta: Floats) -> Floats:
        return np.log(self.inverse(eta))

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return log p and log q, for a probability p and its complement q."""
        p = self.inverse(eta)
        return np.log(p), np.log1p(-p)

    def tail_rates(self, eta: Floats) -> tuple[Floats | float, Floats]:
        """Return d log p / d eta and -d log q / d eta."""
        p = self.inverse(eta)
        slope = self.slope(eta, p)
        return slope / p, slope / (1 - p)

    @property
    def kind(self) -> str:
        """The link's name, without the exponent of a power."""
        return self.name.partition("(")[0]

    def unit(self, mu: float) -> float:
        """What counts as a change of 1 in eta, where means are about `mu`."""
        return 1.0


class Log(Link):
    means = (0.0, math.inf)

    def __call__(self, mu: Floats) -> Floats:
        return np.log(mu)

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(eta)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu

    def second_derivative_ratio(self, eta: Floats) -> float:
        return 1.0

    def rate(self, eta: Floats, mu: Floats) -> float:
        return 1.0

    def log_mean(self, eta: Floats) -> Floats:
        return eta

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        return eta, np.log(-np.expm1(eta))

    def tail_rates(self, eta: Floats) -> tuple[float, Floats]:
        return 1.0, 1 / np.expm1(-eta)


@dataclass(frozen=True)
class Power(Link):
    """eta = mu ** exponent."""

    exponent: float

    @property
    def name(self) -> str:
        named = {1.0: "identity", 0.5: "sqrt", -1.0: "inverse", -2.0: "inverse_squared"}
        return named.get(self.exponent, f"power({self.exponent:g})")

    @property
    def means(self) -> tuple[float, float]:
        return (-math.inf if self.exponent == -1 else 0.0, math.inf)

    def __call__(self, mu: Floats) -> Floats:
        return mu**self.exponent

    def inverse(self, eta: Floats) -> Floats:
        return eta ** (1 / self.exponent)

    def slope(self, eta: Floats, mu: Floats) -> Floats | float:
        return mu / (self.exponent * eta)

    def second_derivative_ratio(self, eta: Floats) -> Floats | float:
        return (1 / self.exponent - 1) / eta

    def unit(self, mu: float) -> float:
        return float(np.float64(abs(mu)) ** self.exponent)


@dataclass(frozen=True)
class Identity(Power):
    """The one power whose derivatives exist at eta = 0."""

    exponent: float = 1.0
    means = (-math.inf, math.inf)

    def slope(self, eta: Floats, mu: Floats) -> float:
        return 1.0

    def second_derivative_ratio(self, eta: Floats) -> float:
        return 0.0


class ProbabilityLink(Link):
    """The quantile function of a distribution on the whole line. Neither tail is found as 1 - p."""

    means = (0.0, 1.0)

    def slope(self, eta: Floats, mu: Floats) -> Floats:
        return mu * self.tail_rates(eta)[0]


class Logit(ProbabilityLink):
    def __call__(self, mu: Floats) -> Floats:
        return special.logit(mu)

    def inverse(self, eta: Floats) -> Floats:
        return special.expit(eta)

    def second_derivative_ratio(self, eta: Floats) -> Floats:
        return -np.tanh(eta / 2)

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        shared = np.log1p(np.exp(-np.abs(eta)))
        return np.minimum(eta, 0) - shared, -np.maximum(eta, 0) - shared

    def tail_rates(self, eta: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(np.clip(eta, -700, 700))
        q = 1 / (1 + odds)
        return q, odds * q


class Probit(ProbabilityLink):
    def __call__(self, mu: Floats) -> Floats:
        return special.ndtri(mu)

    def inverse(self, eta: Floats) -> Floats:
        return special.ndtr(eta)

    def second_derivative_ratio(self, eta: Floats) -> Floats:
        return -eta

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        log_small = np.log(_normal_tail(eta)[1] / math.sqrt(2 * math.pi)) - np.square(eta) / 2
        return _by_sign(eta, log_small, np.log1p(-np.exp(log_small)))

    def tail_rates(self, eta: Floats) -> tuple[Floats, Floats]:
        density, ratio = _normal_tail(eta)
        return _by_sign(eta, 1 / ratio, density / (1 - density * ratio))


@np.errstate(all="ignore")
def _normal_tail(eta: Floats) -> tuple[Floats, Floats]:
    """Return the normal density, and Mills' ratio of the smaller tail to it."""
    z = np.abs(eta) / math.sqrt(2)
    bell = np.exp(-z * z)
    scaled = np.asarray(special.erfc(z) / bell)  # erfcx takes over twice as long
    if (far := z > 4).any():
        scaled[far] = special.erfcx(z[far])
    return bell / math.sqrt(2 * math.pi), math.sqrt(math.pi / 2) * scaled


def _by_sign(eta: Floats, of_smaller: Floats, of_larger: Floats) -> tuple[Floats, Floats]:
    """Return the values for p and for q, given new arrays for the smaller tail and the larger."""
    p, q, positive = np.ravel(of_smaller), np.ravel(of_larger), np.flatnonzero(eta > 0)
    p[positive], q[positive] = q[positive], p[positive]
    return p.reshape(np.shape(eta)), q.reshape(np.shape(eta))


class Cauchit(ProbabilityLink):
    def __call__(self, mu: Floats) -> Floats:
        return np.sign(mu - 0.5) / np.tan(np.pi * np.minimum(mu, 1 - mu))

    def inverse(self, eta: Floats) -> Floats:
        return np.arctan2(1, -eta) / np.pi

    def second_derivative_ratio(self, eta: Floats) -> Floats:
        return -2 * eta / (1 + eta**2)

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        return np.log(self.inverse(eta)), np.log(self.inverse(-eta))

    def tail_rates(self, eta: Floats) -> tuple[Floats, Floats]:
        slope = 1 / (np.pi * (1 + eta**2))
        return slope / self.inverse(eta), slope / self.inverse(-eta)


class CLogLog(ProbabilityLink):
    def __call__(self, mu: Floats) -> Floats:
        return np.log(-np.log1p(-mu))

    def inverse(self, eta: Floats) -> Floats:
        return -np.expm1(-np.exp(eta))

    def second_derivative_ratio(self, eta: Floats) -> Floats:
        return 1 - _hazard(eta)

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        hazard = _hazard(eta)
        return np.minimum(np.log(-np.expm1(-hazard)), eta), -hazard  # log p is eta, far left

    def tail_rates(self, eta: Floats) -> tuple[Floats, Floats]:
        hazard = _hazard(eta)
        return hazard / np.expm1(hazard), hazard


class LogLog(ProbabilityLink):
    """The mirror image of cloglog."""

    def __call__(self, mu: Floats) -> Floats:
        return -np.log(-np.log(mu))

    def inverse(self, eta: Floats) -> Floats:
        return np.exp(-np.exp(-eta))

    def second_derivative_ratio(self, eta: Floats) -> Floats:
        return _hazard(-eta) - 1

    def log_tails(self, eta: Floats) -> tuple[Floats, Floats]:
        return CLogLog().log_tails(-eta)[::-1]

    def tail_rates(self, eta: Floats) -> tuple[Floats, Floats]:
        return CLogLog().tail_rates(-eta)[::-1]


def _hazard(eta: Floats) -> Floats:
    """exp(eta), kept finite and positive so that a row far out gives no 0 * inf."""
    return np.exp(np.clip(eta, -700, 300))


_NAMED = (Identity(), Log(), Logit(), Probit(), CLogLog(), LogLog(), Cauchit())
LINKS: dict[str, Link] = {g.name: g for g in (*_NAMED, Power(-1.0), Power(-2.0), Power(0.5))}
PROBABILITY_LINKS = ("logit", "probit", "cloglog", "loglog", "cauchit")
POSITIVE_LINKS = ("log", "identity", "sqrt", "inverse", "inverse_squared", "power")


def link(name: str, *, exponent: float | None = None) -> Link:
    """A link by name. `link("power", exponent=k)` is mu ** k, and the log when k is 0."""
    if name == "power":
        if not isinstance(exponent, Real) or not math.isfinite(exponent):
            raise InputError(
                f"The power link needs a finite exponent, not {shown(exponent)}. "
                'Write gk.link("power", exponent=0.5), or --link power --exponent 0.5.'
            )
        return Log() if exponent == 0 else Identity() if exponent == 1 else Power(float(exponent))
    if not isinstance(name, str) or name not in LINKS:
        raise unknown("link", str(name), [*LINKS, "power"])
    if exponent is not None:
        raise InputError(f"The {name} link takes no exponent. Leave it out, or use the power link.")
    return LINKS[name]
