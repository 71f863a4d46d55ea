"""The products of R on many rows. The kernels are imported late, since numba is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, for_kernel
from glmkit.design import vectorized
from glmkit.design.matrix import AbsorbedFactor, RawMatrix, SplitGram, flagged
from glmkit.design.splines import KernelArguments
from glmkit.jit import otherwise

_BLAS_COLUMNS = 200  # numeric ones, from which BLAS sums their products faster than the kernel


@dataclass(frozen=True, eq=False)
class Compiled:
    """A run of rows of an encoded R, multiplied by compiled kernels once they pay."""

    raw: RawMatrix
    start: int
    stop: int
    _patterns: dict[tuple[int, int], Any] = field(default_factory=dict, repr=False)  # of cells

    @otherwise(vectorized.matvec)
    def matvec(self, b: Floats) -> Floats:
        from glmkit.design.kernels import linear

        raw, eta = self.raw, np.full(self.stop - self.start, b[0])
        if (slopes := b[1 : 1 + len(raw.numeric)] * raw.scale).any():
            linear.add_numeric(raw.packed(), raw.shift, self.start, slopes, eta)
        if len(raw.slots):
            linear.add_slots(
                raw.slots, raw.multipliers, raw.multiplier_of, self.start, for_kernel(b), eta
            )
        if raw.splines:
            raw.splines.add_matvec(self.start, b[raw.spline_columns], eta)
        return eta

    @otherwise(vectorized.rmatvec)
    def rmatvec(self, u: Floats) -> Floats:
        from glmkit.design.kernels import linear

        raw, u, out = self.raw, for_kernel(u), np.zeros(self.raw.width)
        out[0] = u.sum()
        if raw.numeric:
            dots = linear.dot_numeric(raw.packed(), raw.shift, self.start, u)
            out[1 : 1 + len(raw.numeric)] = dots * raw.scale
        if len(raw.slots):
            linear.dot_slots(raw.slots, raw.multipliers, raw.multiplier_of, self.start, u, out)
        if raw.splines:
            out[raw.spline_columns] = raw.splines.rmatvec(self.start, u)
        return out

    def __len__(self) -> int:
        return self.stop - self.start

    def take(self, rows: Mask) -> Compiled:
        return Compiled(raw := self.raw.take(self.start + np.flatnonzero(rows)), 0, len(raw))

    @otherwise(vectorized.gram)
    def gram(self, w: Floats) -> Floats:
        raw, (gram, _) = self.raw, self._gram(w, [], np.zeros(self.raw.width, bool))
        if raw.splines:
            raw.splines.fill_gram(self.arguments, for_kernel(w), raw.spline_columns, gram)
        return gram

    def expanded(self) -> Compiled:
        """Return these rows with any splines written out, as most kernels need."""
        if not self.raw.splines:
            return self
        return Compiled(self.raw.take(slice(self.start, self.stop)).expanded(), 0, len(self))

    @otherwise(vectorized.score)
    def score(
        self,
        b: Floats,
        form: tuple[float, float, float],
        w: Floats,
        y: Floats,
        *beside: Floats | None,
    ) -> Floats:
        """R'u at eta = R b, for a `ScoreForm`. Beside y are any offset and any weight.

        Each row's observed information is written to w, unless that is empty.
        """
        from glmkit.design.kernels import base, linear

        raw, (offset, weight), u = self.raw, beside, np.empty(len(self) if self.raw.splines else 0)
        if raw.splines:
            offset = np.zeros(len(self)) if offset is None else offset.copy()
            raw.splines.add_matvec(self.start, b[raw.spline_columns], offset)
        y, offset, weight = (
            base.frozen(np.empty(0) if x is None else x) for x in (y, offset, weight)
        )
        out = np.zeros(raw.width)
        linear.score(*self.arguments, for_kernel(b), form, y, offset, weight, out, w, u)
        if raw.splines:
            out[raw.spline_columns] = raw.splines.rmatvec(self.start, u)
        return out

    def split_gram(self, w: Floats, absorbed: AbsorbedFactor) -> SplitGram:
        if self.raw.splines:
            return self.expanded().split_gram(w, absorbed)
        apart = len(self.raw.slots) == len(absorbed.crossed)
        return self._gram_apart(w, absorbed) if apart else self._gram_beside(w, absorbed)

    def _gram_beside(self, w: Floats, absorbed: AbsorbedFactor) -> SplitGram:
        numbers = [factor.number for factor in absorbed.crossed or (absorbed,)]
        corner, border = self._gram(w, numbers, flagged(absorbed, self.raw.width))
        return SplitGram(border[:, -1], border[:, :-1], corner)

    @otherwise(_gram_beside)
    def _gram_apart(self, w: Floats, absorbed: AbsorbedFactor) -> SplitGram:
        """Do as `_gram_beside`, where R has no factors but the crossed ones."""
        from glmkit.design.kernels import quadratic

        raw, leading = self.raw, 1 + len(self.raw.numeric)
        corner = np.zeros((leading, leading))
        border = np.zeros((raw.width - leading, leading + -leading % 4))
        quadratic.gram_apart(*self.arguments[:4], self.start, for_kernel(w), corner, border)
        return SplitGram(border[:, 0].copy(), border[:, :leading], corner)

    def tables(self, w: Floats, absorbed: AbsorbedFactor) -> tuple[Sparse, ...]:
        crossed = absorbed.crossed
        return tuple(self._table(for_kernel(w), crossed[f], crossed[g]) for f, g in absorbed.pairs)

    def _table(self, w: Floats, a: AbsorbedFactor, b: AbsorbedFactor) -> Sparse:
        shape = a.slots.stop - a.slots.start, b.slots.stop - b.slots.start
        if (key := (a.number, b.number)) not in self._patterns:
            rows, columns = (self.raw.slots[number, self.start : self.stop] for number in key)
            self._patterns[key] = _cell_pattern(
                rows, columns, (a.slots.start, b.slots.start), shape
            )
        cell, indices, pointers = self._patterns[key]
        # SciPy may sort the indices in place.
        parts = _cell_totals(cell, w, len(indices)), indices.copy(), pointers.copy()
        return sparse.csr_array(parts, shape)

    @otherwise(vectorized.bordered_gram)
    def _gram(self, w: Floats, factors: list[int], ours: Mask) -> tuple[Floats, Floats]:
        if len(self.raw.numeric) >= _BLAS_COLUMNS:
            return vectorized.bordered_gram(self, w, factors, ours)
        from glmkit.design.kernels import quadratic

        places, count = np.where(ours, ours.cumsum(), (~ours).cumsum()) - 1, int(ours.sum())
        rest = len(ours) - count
        out = np.zeros((rest, rest)), np.zeros((count, rest + 1))
        bordered = np.zeros(len(self.raw.slots), bool)
        bordered[factors] = True
        quadratic.gram(*self.arguments, for_kernel(w), bordered, places.astype(np.uint32), *out)
        return out

    def products(self, rows: slice, factors: Sequence[Floats]) -> Floats:
        raw = self.raw.take(slice(self.start + rows.start, self.start + rows.stop))
        x = raw.dense().T if raw.width < 4 * raw.filled else raw.sparse()
        return np.array([(x if len(f) == raw.width else x[:, : len(f)]) @ f for f in factors])

    @otherwise(vectorized.quadratics)
    def quadratics(self, a: Floats) -> tuple[Floats, Floats]:
        """Return z'A[j, k]z for each row, and for each A[k, k] the sum of its diagonal terms."""
        from glmkit.design.kernels import quadratic

        arguments = self.expanded().arguments
        out, size = np.zeros((2, len(a), len(a), len(self)))
        for j, k in combinations_with_replacement(range(len(a)), 2):
            symmetric = a[j, k] if j == k else (a[j, k] + a[k, j]) / 2
            quadratic.quadratics(*arguments, symmetric, out[j, k], size[j, k])
            out[k, j] = out[j, k]
        return out, np.einsum("kkn->kn", size)

    @property
    def arguments(self) -> KernelArguments:
        raw = self.raw
        return (
            raw.packed(),
            raw.shift,
            raw.scale,
            raw.slots,
            raw.multipliers,
            raw.multiplier_of,
            self.start,
        )

    @otherwise(vectorized.tallies)
    def tallies(self, bins: Sequence[Integers], u: Floats, plain: Floats) -> tuple[Floats, Floats]:
        """Return, by bin of each variable, R'u for each u and the sum of each plain row."""
        from glmkit.design.kernels import tally

        if self.raw.splines:
            return self.expanded().tallies(bins, u, plain)
        raw, u, codes, leading = (
            self.raw,
            for_kernel(u),
            np.array(bins, np.uint8),
            1 + len(self.raw.numeric),
        )
        shape, dense = (len(codes), vectorized.BINS), len(u) * leading
        sums = tally.tally_numeric(
            raw.packed(), raw.shift, raw.scale, self.start, codes, u, for_kernel(plain)
        )
        sums, out = sums.reshape(*shape, -1), np.zeros((*shape, len(u), raw.width))
        out[..., :leading] = sums[..., :dense].reshape(*shape, len(u), leading)
        if len(raw.slots):
            tally.tally_slots(
                raw.slots, raw.multipliers, raw.multiplier_of, self.start, codes, u, out
            )
        return out, sums[..., dense : dense + len(plain)]

    def sparse(self, rows: Mask | None = None) -> Sparse:
        if rows is None:
            return self.raw.take(slice(self.start, self.stop)).sparse()
        return self.take(rows).raw.sparse()


@otherwise(vectorized.bins)
def bins(x: Floats, edges: Floats) -> Integers:
    """Count how many of at most 63 edges lie below each x."""
    from glmkit.design.kernels import tally

    return tally.bins(x, edges)


@otherwise(vectorized.cell_pattern)
def _cell_pattern(rows: Any, columns: Any, first: tuple[int, int], shape: tuple[int, int]) -> Any:
    from glmkit.design.kernels import cells

    return cells.pattern(rows, columns, first, shape)


@otherwise(np.bincount)
def _cell_totals(cell: Any, w: Floats, count: int) -> Floats:
    from glmkit.design.kernels import cells

    return cells.totals(cell, w, count)
