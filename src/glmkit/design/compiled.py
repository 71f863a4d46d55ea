"""The products of Z on many rows. The kernels are imported late, since numba is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.matrix import AbsorbedFactor, Encoded, SplitGram, flagged


@dataclass(frozen=True, eq=False)
class Compiled:
    """A run of rows of an encoded Z, multiplied by compiled kernels that release the GIL."""

    z: Encoded
    start: int
    stop: int

    def times(self, b: Floats) -> Floats:
        from glmkit.design.kernels import linear

        z, eta = self.z, np.full(self.stop - self.start, b[0])
        if z.numeric:
            slopes = b[1 : 1 + len(z.numeric)] * z.scale
            linear.add_numeric(z.packed(), z.shift, self.start, slopes, eta)
        if len(z.slots):
            linear.add_slots(z.slots, z.multipliers, z.multiplier_of, self.start, _plain(b), eta)
        return eta

    def transposed(self, u: Floats) -> Floats:
        from glmkit.design.kernels import linear

        z, u, out = self.z, _plain(u), np.zeros(self.z.width)
        out[0] = u.sum()
        if z.numeric:
            dots = linear.dot_numeric(z.packed(), z.shift, self.start, u)
            out[1 : 1 + len(z.numeric)] = dots * z.scale
        if len(z.slots):
            linear.dot_slots(z.slots, z.multipliers, z.multiplier_of, self.start, u, out)
        return out

    def __len__(self) -> int:
        return self.stop - self.start

    def take(self, rows: Mask) -> Compiled:
        return Compiled(z := self.z.take(self.start + np.flatnonzero(rows)), 0, len(z))

    def gram(self, w: Floats) -> Floats:
        return self._gram(w, -1, np.zeros(self.z.width, bool))[0]

    def score(
        self, b: Floats, form: tuple[float, float, float], y: Floats, *beside: Floats | None
    ) -> Floats:
        """Z'u at eta = Z b, for a `ScoreForm`. Beside y are any offset and any weight."""
        from glmkit.design.kernels import base, linear

        y, offset, weight = (base.frozen(np.empty(0) if x is None else x) for x in (y, *beside))
        out = np.zeros(self.z.width)
        linear.score(*self._arguments, _plain(b), form, y, offset, weight, out)
        return out

    def split_gram(self, w: Floats, absorbed: AbsorbedFactor) -> SplitGram:
        corner, border = self._gram(w, absorbed.number, flagged(absorbed, self.z.width))
        return SplitGram(border[:, -1], border[:, :-1], corner)

    def _gram(self, w: Floats, factor: int, ours: Mask) -> tuple[Floats, Floats]:
        from glmkit.design.kernels import quadratic

        places, count = np.where(ours, ours.cumsum(), (~ours).cumsum()) - 1, int(ours.sum())
        rest = len(ours) - count
        out = np.zeros((rest, rest)), np.zeros((count, rest + 1))
        quadratic.gram(*self._arguments, _plain(w), factor, places.astype(np.uint32), *out)
        return out

    def products(self, rows: slice, factors: Sequence[Floats]) -> Floats:
        z = self.z.take(slice(self.start + rows.start, self.start + rows.stop))
        x = z.dense().T if z.width < 4 * (1 + len(z.numeric) + len(z.slots)) else z.sparse()
        return np.array([(x if len(f) == z.width else x[:, : len(f)]) @ f for f in factors])

    def quadratics(self, a: Floats) -> tuple[Floats, Floats]:
        """z'A[j, k]z for each row, and for each A[k, k] the sum of its diagonal terms."""
        from glmkit.design.kernels import quadratic

        out, size = np.zeros((2, len(a), len(a), len(self)))
        for j, k in combinations_with_replacement(range(len(a)), 2):
            own = a[j, k] if j == k else (a[j, k] + a[k, j]) / 2
            quadratic.quadratics(*self._arguments, own, out[j, k], size[j, k])
            out[k, j] = out[j, k]
        return out, np.einsum("kkn->kn", size)

    @property
    def _arguments(self) -> tuple[Any, Floats, Floats, Any, Floats, Integers, int]:
        z = self.z
        return z.packed(), z.shift, z.scale, z.slots, z.multipliers, z.multiplier_of, self.start

    def tallies(self, bins: Sequence[Integers], u: Floats, plain: Floats) -> tuple[Floats, Floats]:
        """Within each bin of each variable: Z'u for each u, and the sum of each plain row."""
        from glmkit.design.kernels import tally

        z, u, codes, leading = self.z, _plain(u), np.array(bins, np.uint8), 1 + len(self.z.numeric)
        shape, dense = (len(codes), tally.BINS), len(u) * leading
        sums = tally.tally_numeric(
            z.packed(), z.shift, z.scale, self.start, codes, u, _plain(plain)
        )
        sums, out = sums.reshape(*shape, -1), np.zeros((*shape, len(u), z.width))
        out[..., :leading] = sums[..., :dense].reshape(*shape, len(u), leading)
        if len(z.slots):
            tally.tally_slots(z.slots, z.multipliers, z.multiplier_of, self.start, codes, u, out)
        return out, sums[..., dense : dense + len(plain)]

    def sparse(self, rows: Mask | None = None) -> Sparse:
        z = self.z.take(slice(self.start, self.stop))
        return (z if rows is None else z.take(rows)).sparse()


def _plain(x: Floats) -> Floats:
    """Contiguous and writeable, since any other kind of array would compile a kernel again."""
    return np.require(x, float, ["C", "W"])
