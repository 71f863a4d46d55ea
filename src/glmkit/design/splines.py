"""Spline columns of R that are never written out: a row has only its piece, and its t there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from glmkit.arrays import Floats, Integers, Mask, for_kernel, slices
from glmkit.design.cubics import PiecewiseCubic
from glmkit.jit import otherwise
from glmkit.threads import in_order

# The numeric columns, their shifts and scales, the slots, their multipliers and the first row.
KernelArguments: TypeAlias = tuple[Any, Floats, Floats, Any, Floats, Integers, int]

_COMPILED_ROWS = 1 << 16  # fewer gain nothing from kernels and threads


@dataclass(frozen=True, eq=False)
class Splines:
    cubics: tuple[PiecewiseCubic, ...]
    pieces: NDArray[np.uint8]  # (splines, rows)
    t: Floats  # (splines, rows)

    @classmethod
    def of(cls, cubics: Sequence[PiecewiseCubic], x: Sequence[Floats]) -> Splines:
        pieces, t = np.empty((len(x), len(x[0])), np.uint8), np.empty((len(x), len(x[0])))
        each, locate = (map, _search) if len(x[0]) < _COMPILED_ROWS else (in_order, _locate)
        list(each(lambda f: locate(cubics[f], x[f], pieces[f], t[f]), range(len(x))))
        return cls(tuple(cubics), pieces, t)

    @cached_property
    def parts(self) -> list[slice]:
        """The columns of each spline."""
        return slices(map(len, self.cubics))

    @property
    def width(self) -> int:
        return self.parts[-1].stop

    def take(self, rows: Mask | Integers | slice) -> Splines:
        pieces, t = self.pieces[:, rows], self.t[:, rows]
        return replace(self, pieces=np.ascontiguousarray(pieces), t=np.ascontiguousarray(t))

    @staticmethod
    def joined(parts: Sequence[Any]) -> Splines:
        pieces, t = (
            np.hstack([part.pieces for part in parts]),
            np.hstack([part.t for part in parts]),
        )
        return Splines(parts[0].cubics, pieces, t)

    def columns(self) -> list[Floats]:
        each = map(PiecewiseCubic.at, self.cubics, self.pieces, self.t)
        return [column for columns in each for column in columns]

    def totals(self, u: Floats) -> Floats:
        """Return each column's product with u."""
        if len(u) < _COMPILED_ROWS:
            return np.array(self.columns()) @ u
        return self.rmatvec(0, for_kernel(u))

    def add_matvec(self, start: int, b: Floats, eta: Floats) -> None:
        for cubic, part, pieces, t in zip(
            self.cubics, self.parts, self.pieces, self.t, strict=True
        ):
            _add_values(pieces[start:], t[start:], cubic.coefficients @ b[part], eta)

    def rmatvec(self, start: int, u: Floats) -> Floats:
        out = np.empty(self.width)
        for cubic, part, pieces, t in zip(
            self.cubics, self.parts, self.pieces, self.t, strict=True
        ):
            moments = np.zeros(cubic.coefficients.shape[:2])
            _add_moments(pieces[start:], t[start:], u, moments)
            out[part] = moments.ravel() @ cubic.by_power
        return out

    def fill_gram(self, arguments: KernelArguments, w: Floats, ours: slice, gram: Floats) -> None:
        """Write their rows and columns of R'WR, given the kernels' `arguments` for the rest."""
        from glmkit.design.kernels import splines

        pieces, width = slices(len(cubic.coefficients) for cubic in self.cubics), len(gram)
        firsts = np.array([0, *(each.stop for each in pieces)])
        moments = splines.cross_moments(*arguments, self.pieces, self.t, firsts, width, w)
        moments = (
            moments.reshape(len(moments), -1, 4).transpose(0, 2, 1).reshape(4 * len(moments), -1)
        )
        powers = [slice(4 * each.start, 4 * each.stop) for each in pieces]
        both = list(zip(self.cubics, powers, strict=True))
        rows = np.vstack([cubic.by_power.T @ moments[at] for cubic, at in both])
        lower = np.tril(np.hstack([rows[:, width:][:, at] @ cubic.by_power for cubic, at in both]))
        rows[:, ours] = lower + np.tril(lower, -1).T
        gram[ours], gram[:, ours] = rows[:, :width], rows[:, :width].T


def _search(cubic: PiecewiseCubic, x: Floats, pieces: NDArray[np.uint8], t: Floats) -> None:
    pieces[:], t[:] = cubic.located(x)


@otherwise(_search)
def _locate(cubic: PiecewiseCubic, x: Floats, pieces: NDArray[np.uint8], t: Floats) -> None:
    from glmkit.design.kernels import base, splines

    splines.locate(base.frozen(x), cubic.knots, cubic.origins, cubic.rates, pieces, t)


def _add_by_horner(pieces: NDArray[np.uint8], t: Floats, cubics: Floats, eta: Floats) -> None:
    spline = PiecewiseCubic(np.empty(0), cubics[..., None])
    eta += spline.at(pieces[: len(eta)].astype(np.intp), t[: len(eta)])[0]


@otherwise(_add_by_horner)
def _add_values(pieces: NDArray[np.uint8], t: Floats, cubics: Floats, eta: Floats) -> None:
    from glmkit.design.kernels import splines

    splines.add_values(pieces, t, cubics, eta)


def _add_by_power(pieces: NDArray[np.uint8], t: Floats, u: Floats, out: Floats) -> None:
    piece = pieces[: len(u)].astype(np.intp)
    for power, sums in enumerate(out.T):
        u = u * t[: len(u)] if power else u
        sums += np.bincount(piece, u, len(sums))


@otherwise(_add_by_power)
def _add_moments(pieces: NDArray[np.uint8], t: Floats, u: Floats, out: Floats) -> None:
    from glmkit.design.kernels import splines

    splines.add_moments(pieces, t, u, out)
