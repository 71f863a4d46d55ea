"""The distribution of y when an increasing function of it is normal or Student t."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.distributions.base import LocationScale, Univariate
from glmkit.errors import InputError


@dataclass(frozen=True)
class ResponseTransform:
    """z = g(stretch y + shift), where g is a log, the square root or Box and Cox's power."""

    kind: Literal["log", "sqrt", "boxcox"]
    power: float = 0.0
    unit: float = 1.0  # the natural log of a log's base
    stretch: float = 1.0
    shift: float = 0.0

    @property
    def low(self) -> float:
        return -self.shift / self.stretch + 0.0

    def __call__(self, y: Floats) -> Floats:
        if self.kind == "sqrt":
            return np.sqrt(self.stretch * y + self.shift)
        if self.shift == 1:  # keeps the digits of a small y
            return special.boxcox1p(self.stretch * y, self.power) / self.unit
        return special.boxcox(self.stretch * y + self.shift, self.power) / self.unit

    def inverse(self, z: Floats) -> Floats:
        """Return y, or past the range of g the nearer end of y's range."""
        if self.kind == "sqrt":
            return (np.maximum(z, 0) ** 2 - self.shift) / self.stretch
        log = np.log1p(np.maximum(self.power * z, -1)) / self.power if self.power else self.unit * z
        return (np.expm1(log) if self.shift == 1 else np.exp(log) - self.shift) / self.stretch

    def log_slope(self, y: Floats) -> Floats:
        gain = self.stretch / (2 if self.kind == "sqrt" else self.unit)
        return special.xlogy(self.power - 1, self.stretch * y + self.shift) + math.log(gain)

    def has_moment(self, order: int, df: float) -> bool:
        """Tell whether y has this moment, under errors with `df` degrees of freedom."""
        return self.power >= 0 if df == math.inf else self.power * df > order

    def average(self, errors: LocationScale, nodes: Floats, weights: Floats) -> Floats:
        """Return the mean of y, when the standardized errors have these values and chances."""
        location, scale = errors.location, np.nan_to_num(errors.scale)
        if self.kind == "sqrt":  # E z^2, whatever the errors' distribution
            middle = np.maximum(location, 0)
            square = (
                middle**2 + 2 * middle * scale * (weights @ nodes) + scale**2 * (weights @ nodes**2)
            )
            return (square - self.shift) / self.stretch
        if not self.power and len(scale) and scale.min() == scale.max():  # one factor serves all
            log_factor = special.logsumexp(self.unit * scale[0] * nodes, b=weights)
            return self.inverse(location + log_factor / self.unit)
        terms = (
            w * self.inverse(location + scale * e) for e, w in zip(nodes, weights, strict=True)
        )
        return sum(terms, np.zeros_like(location))


@dataclass(frozen=True, eq=False)
class Transformed(Univariate):
    errors: LocationScale  # the distribution of z
    curve: ResponseTransform

    @property
    def low(self) -> float:
        return self.curve.low

    def mean(self) -> Floats:
        require_mean(self.curve, self.errors.tail_index)
        if self.curve.power:
            return self.curve.average(self.errors, *self.errors.nodes())
        return self.curve.inverse(self.errors.location + self.curve.unit * self.errors.scale**2 / 2)

    def var(self) -> Floats:
        errors, curve = self.errors, self.curve
        if not curve.has_moment(2, errors.tail_index):
            return np.full(len(errors.location), np.inf)
        mean = self.mean()
        if not curve.power:
            return (mean - self.low) ** 2 * np.expm1((curve.unit * errors.scale) ** 2)
        pairs = zip(*errors.nodes(), strict=True)
        terms = (
            w * (curve.inverse(errors.location + errors.scale * e) - mean) ** 2 for e, w in pairs
        )
        return sum(terms, np.zeros_like(mean))

    def _logpdf(self, y: Floats) -> Floats:
        log = self.errors.logpdf(self.curve(y))
        return np.where(log == -np.inf, log, log + self.curve.log_slope(y))

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        return self.errors.log_tails(self.curve(y))

    def ppf(self, q: Floats) -> Floats:
        return self.curve.inverse(self.errors.ppf(q))

    def at_score(self, z: Floats) -> Floats:
        return self.curve.inverse(self.errors.at_score(z))

    def sample(self, rng: np.random.Generator) -> Floats:
        return self.curve.inverse(self.errors.sample(rng))


def require_mean(curve: ResponseTransform, df: float) -> None:
    if not curve.has_moment(1, df):
        cause = (
            f"the Box-Cox power, {curve.power:.3g}, is negative"
            if curve.power < 0
            else f"Student t errors with {df:.3g} degrees of freedom have too long a tail"
        )
        raise InputError(
            f"On its own scale this response has no mean, because {cause}. Ask for "
            'predict(what="median"), or model the mean itself with family="gamma".'
        )
