"""The Wishart families. T = (Y, log det Y), and eta = (-scale^-1 / 2, (df - d - 1) / 2)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions import wishart
from glmkit.distributions.gaps import log_det_gap
from glmkit.distributions.matrices import inverse, is_definite, log_det
from glmkit.distributions.special import log_minus_digamma
from glmkit.errors import InputError
from glmkit.expfam.base import ExponentialFamily, join
from glmkit.expfam.conjugate_scale import InverseWishart
from glmkit.expfam.inputs import number
from glmkit.expfam.roots import positive_root
from glmkit.expfam.summary import Summary
from glmkit.expfam.triangles import (
    concatenate,
    from_precision,
    pack,
    pairings,
    side,
    to_precision,
    unpack,
)


class OfMatrices(ExponentialFamily):
    name = "wishart"
    support = "symmetric positive definite matrices"
    axes, width = 2, None

    def _supports(self, y: Floats) -> Mask:
        return is_definite(y)

    def _summary(self, y: Floats, w: Floats) -> Summary:
        return super()._summary((y + y.mT) / 2, w)


class Wishart(OfMatrices):
    domain = "the upper triangle of a negative definite matrix, and then a number above -1"
    curvature = (-1,)

    def _distribution(self, eta: Floats) -> wishart.Wishart:
        scale = inverse(to_precision(eta[..., :-1]))
        return wishart.Wishart(np.asarray(2 * eta[..., -1] + scale.shape[-1] + 1), scale)

    def _fits(self, width: int) -> bool:
        return side(width - 1) > 0

    def _sufficient(self, y: Floats) -> Floats:
        return concatenate(pack(y), join(log_det(y)))

    def gap(self, y: Floats, m: Floats, delta: Floats, w: Floats) -> Floats:
        return np.append(np.zeros_like(pack(m)), -w @ log_det_gap(y, m, delta))

    def _allows(self, eta: Floats) -> Mask:
        return is_definite(to_precision(eta[..., :-1])) & (eta[..., -1] > -1)

    def _log_partition(self, eta: Floats) -> Floats:
        df, scale = self._parameters(eta).values()
        return df / 2 * log_det(scale) + _log_constant(df, scale.shape[-1])

    def _jensen(self, eta: Floats) -> Floats:
        df, scale = self._parameters(eta).values()
        return concatenate(np.zeros_like(eta[..., :-1]), join(-_shortfall(df, scale.shape[-1])))

    def _fisher(self, eta: Floats) -> Floats:
        df, scale = self._parameters(eta).values()
        cross = 2 * pack(scale)[..., None]
        last = special.polygamma(1, wishart.half_dfs(df, scale.shape[-1])).sum(axis=-1)
        entries = df[..., None, None] * pairings(scale, scale)
        return np.block([[entries, cross], [cross.mT, last[..., None, None]]])

    def _centre(self, moments: Floats) -> Floats:
        return unpack(moments[..., :-1])

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        d, g = m.shape[-1], -gap[..., -1]
        df = d - 1 + positive_root(lambda x, g: _shortfall(d - 1 + x, d) - g, 1 / g, g)
        return self._from_parameters(df, m / df[..., None, None])

    def _cause(self, summary: Summary) -> str:
        return "all the matrices are equal, so df is infinite"

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        dist = self._distribution(eta)
        return {"df": dist.df, "scale": dist.scale}

    def _from_parameters(self, df: Floats, scale: Floats) -> Floats:
        return concatenate(from_precision(inverse(scale)), join((df - scale.shape[-1] - 1) / 2))


@dataclass(frozen=True)
class WishartScale(OfMatrices):
    """With df known, log det Y moves from T into the base measure."""

    df: float
    domain = "the upper triangle of a negative definite matrix with fewer than df + 1 rows"
    conjugate = InverseWishart

    def __post_init__(self) -> None:
        object.__setattr__(self, "df", number(self.df, "df"))

    def _distribution(self, eta: Floats) -> wishart.Wishart:
        return wishart.Wishart(np.array(self.df), inverse(to_precision(eta)))

    def require_room(self, d: int) -> None:
        if self.df <= d - 1:
            raise InputError(f"For {d} x {d} matrices, df must be above {d - 1}, not {self.df:g}.")

    def _supports(self, y: Floats) -> Mask:
        self.require_room(y.shape[-1])
        return super()._supports(y)

    def _fits(self, width: int) -> bool:
        return 0 < side(width) < self.df + 1

    def _sufficient(self, y: Floats) -> Floats:
        return pack(y)

    def _log_base(self, y: Floats) -> Floats:
        d = y.shape[-1]
        return (self.df - d - 1) / 2 * log_det(y) - _log_constant(np.array(self.df), d)

    def _allows(self, eta: Floats) -> Mask:
        return is_definite(to_precision(eta))

    def _log_partition(self, eta: Floats) -> Floats:
        return -self.df / 2 * log_det(to_precision(eta))

    def _base_jensen(self, eta: Floats) -> Floats:
        d = side(eta.shape[-1])
        return (d + 1 - self.df) / 2 * _shortfall(np.array(self.df), d)

    def _fisher(self, eta: Floats) -> Floats:
        scale = self._distribution(eta).scale
        return self.df * pairings(scale, scale)

    def _centre(self, moments: Floats) -> Floats:
        return unpack(moments)

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m / self.df)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"scale": self._distribution(eta).scale}

    def _from_parameters(self, scale: Floats) -> Floats:
        return from_precision(inverse(scale))


def wishart_family(df: float | None = None) -> ExponentialFamily:
    return Wishart() if df is None else WishartScale(df)


def _log_constant(df: Floats, d: int) -> Floats:
    return df * d / 2 * np.log(2) + special.multigammaln(df / 2, d)


def _shortfall(df: Floats, d: int) -> Floats:
    """Return log det E[Y] - E[log det Y]."""
    each = log_minus_digamma(wishart.half_dfs(df, d)) - np.log1p(-np.arange(d) / df[..., None])
    return each.sum(axis=-1)
