"""Rows of the wide matrix R, and its three products.

R is a constant, then the numeric columns (shifted and scaled), any smooths' splines, and one
indicator for each slot of each factor or interaction. The model matrix is X = R C, where the sparse
C holds the contrasts. Sums are taken in R and mapped through C once, so no dummy columns exist.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.design.splines import Splines
from glmkit.threads import in_order

_THREADED_ROWS = 1 << 18
_SYMMETRIC_COLUMNS = 48  # from which half the multiplications are worth the roots of the weights


class AbsorbedFactor(NamedTuple):
    """A factor with so many levels that its diagonal block of R'WR is never written out."""

    number: int  # among the factors of R
    slots: slice  # its columns there
    crossed: tuple[AbsorbedFactor, ...] = ()  # it and others, in order, if their cells are sparse
    writable: bool = True  # whether the covariance of those is small enough to write out
    singular: bool = False  # whether some of their aliased columns could not be found
    null: Sparse | None = None  # (their slots, k): the null vectors of those that were

    @property
    def largest(self) -> int:
        """The largest factor's place among the crossed factors."""
        return [factor.number for factor in self.crossed].index(self.number)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of crossed factors, with this one first in those that have it."""
        pairs = combinations(range(len(self.crossed)), 2)
        return [(g, f) if g == self.largest else (f, g) for f, g in pairs]


@dataclass(frozen=True, eq=False)
class SplitGram:
    """R'WR, split between the columns of an absorbed factor and the others."""

    diagonal: Floats  # of the factor's block
    border: Floats  # the factor's rows, in the other columns
    corner: Floats  # the other rows and columns

    def __add__(self, other: SplitGram) -> SplitGram:
        sums = self.diagonal + other.diagonal, self.border + other.border
        return SplitGram(*sums, self.corner + other.corner)


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Rows of Z, the model matrix of the random effects."""

    codes: Integers  # (groups, rows): each row's level, or -1 for a new one. Cells may follow
    values: Floats  # (slopes, rows): the columns that are not intercepts
    least_block: int = 0  # rows to sum at a time, so that tables by level stay cheap beside them

    def take(self, rows: Mask | Integers | slice) -> GroupedRows:
        if isinstance(rows, slice):
            return replace(self, codes=self.codes[:, rows], values=self.values[:, rows])
        codes = np.ascontiguousarray(self.codes[:, rows])
        return replace(self, codes=codes, values=np.ascontiguousarray(self.values[:, rows]))

    @staticmethod
    def joined(parts: Sequence[Any]) -> GroupedRows:
        codes = np.hstack([part.codes for part in parts])
        return GroupedRows(codes, np.hstack([part.values for part in parts]), parts[0].least_block)


class Matrix(Protocol):
    def matvec(self, b: Floats) -> Floats:
        """Return R b."""
        ...

    def rmatvec(self, u: Floats) -> Floats:
        """Return R'u."""
        ...

    def gram(self, w: Floats) -> Floats:
        """Return R'WR, for weights of either sign."""
        ...

    def sparse(self, rows: Mask | None = None) -> Sparse: ...

    def __len__(self) -> int: ...

    def split_gram(self, w: Floats, absorbed: AbsorbedFactor) -> SplitGram:
        """Return R'WR, in memory that grows only as the levels of that factor do."""
        ...

    def tables(self, w: Floats, absorbed: AbsorbedFactor) -> tuple[Sparse, ...]:
        """Return the total of w in each cell of each pair of the crossed factors."""
        ...

    def products(self, rows: slice, factors: Sequence[Floats]) -> Floats:
        """Some rows times each factor, which may cover only the leading columns."""
        ...


@dataclass(frozen=True, eq=False)
class Dense:
    """R written out: for small data, where loading compiled code would cost more than the fit."""

    columns: Floats  # R transposed

    def matvec(self, b: Floats) -> Floats:
        return b @ self.columns

    def rmatvec(self, u: Floats) -> Floats:
        return self.columns @ u

    def gram(self, w: Floats) -> Floats:
        if len(self.columns) < _SYMMETRIC_COLUMNS or not w.min(initial=0) >= 0:
            return (self.columns * w) @ self.columns.T
        root = self.columns if (w == 1).all() else self.columns * np.sqrt(w)
        return root @ root.T

    def __len__(self) -> int:
        return self.columns.shape[1]

    def split_gram(self, w: Floats, absorbed: AbsorbedFactor) -> SplitGram:
        levels = flagged(absorbed, len(self.columns))
        both = self.columns @ (self.columns[~levels] * w).T
        return SplitGram(self.columns[levels] ** 2 @ w, both[levels], both[~levels])

    def tables(self, w: Floats, absorbed: AbsorbedFactor) -> tuple[Sparse, ...]:
        each = [sparse.csr_array(self.columns[factor.slots]) for factor in absorbed.crossed]
        return tuple(sparse.csr_array((each[f] * w) @ each[g].T) for f, g in absorbed.pairs)

    def products(self, rows: slice, factors: Sequence[Floats]) -> Floats:
        return np.array([self.columns[: len(f), rows].T @ f for f in factors])

    def sparse(self, rows: Mask | None = None) -> Sparse:
        return sparse.csr_array((self.columns if rows is None else self.columns[:, rows]).T)


@dataclass(frozen=True, eq=False)
class RawMatrix:
    """R as the data's own numeric columns, read in place, and a slot number for each factor."""

    width: int
    numeric: list[Floats]
    shift: Floats
    scale: Floats
    slots: NDArray[np.uint32]  # (factors, rows): the column of R in which each row is not zero
    multipliers: Floats  # (m, rows): the value there, in a factor's interaction with a number
    multiplier_of: Integers  # for each factor, its row in `multipliers`, or -1 for the value 1
    compiled: bool = False  # these are some of many rows, and so go to the kernels however few
    groups: GroupedRows | None = None  # Z for the same rows, which none of the products include
    splines: Splines | None = None
    _packed: list[Any] = field(default_factory=list, init=False, repr=False)

    def __len__(self) -> int:
        return self.slots.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return RawMatrix, tuple(getattr(self, f.name) for f in fields(self) if f.init)

    @property
    def spline_columns(self) -> slice:
        first = 1 + len(self.numeric)
        return slice(first, first + (self.splines.width if self.splines else 0))

    @property
    def filled(self) -> int:
        """The number of entries in a row that need not be zero."""
        return self.spline_columns.stop + len(self.slots)

    def expanded(self) -> RawMatrix:
        """Return the same matrix, with any splines written out among the numeric columns."""
        if not self.splines:
            return self
        return replace(
            self,
            numeric=self.numeric + self.splines.columns(),
            shift=np.append(self.shift, np.zeros(self.splines.width)),
            scale=np.append(self.scale, np.ones(self.splines.width)),
            splines=None,
        )

    @classmethod
    def of(cls, columns: Floats) -> RawMatrix:
        """Return the matrix of the constant, and then these columns as they are."""
        count, rows = columns.shape
        factors = np.empty((0, rows), np.uint32), np.empty((0, rows)), np.empty(0, np.int64)
        return cls(
            1 + count,
            list(np.ascontiguousarray(columns)),
            np.zeros(count),
            np.ones(count),
            *factors,
        )

    @staticmethod
    def side_by_side(raws: Sequence[RawMatrix]) -> tuple[RawMatrix, list[Integers]]:
        """Return one R with all the columns and one constant, and where each one's went."""
        if all(raw.width == 1 for raw in raws[1:]):
            return raws[0], [np.arange(raw.width) for raw in raws]
        raws = [raw.expanded() for raw in raws]
        numeric = np.cumsum([1, *(len(raw.numeric) for raw in raws)])
        slotted = np.cumsum([numeric[-1], *(raw.width - 1 - len(raw.numeric) for raw in raws)])
        multiplied = np.cumsum([0, *(len(raw.multipliers) for raw in raws)])
        places = [
            np.r_[0, numeric[k] : numeric[k + 1], slotted[k] : slotted[k + 1]]
            for k in range(len(raws))
        ]
        whose = [
            np.where(raw.multiplier_of < 0, -1, raw.multiplier_of + multiplied[k])
            for k, raw in enumerate(raws)
        ]
        joined = RawMatrix(
            int(slotted[-1]),
            [column for raw in raws for column in raw.numeric],
            np.concatenate([raw.shift for raw in raws]),
            np.concatenate([raw.scale for raw in raws]),
            np.vstack(
                [
                    place.astype(np.uint32)[raw.slots]
                    for raw, place in zip(raws, places, strict=True)
                ]
            ),
            np.vstack([raw.multipliers for raw in raws]),
            np.concatenate(whose),
            raws[0].compiled,
        )
        return joined, places

    def without(self, factor: AbsorbedFactor) -> RawMatrix:
        """Return R without the columns of one factor."""
        count, kept = (
            factor.slots.stop - factor.slots.start,
            np.arange(len(self.slots)) != factor.number,
        )
        slots = self.slots[kept]
        slots[factor.number :] -= np.uint32(count)
        return replace(
            self, width=self.width - count, slots=slots, multiplier_of=self.multiplier_of[kept]
        )

    def take(self, rows: Mask | Integers | slice) -> RawMatrix:
        each = in_order if len(self) > _THREADED_ROWS and not isinstance(rows, slice) else map
        return replace(
            self,
            numeric=list(each(lambda column: column[rows], self.numeric)),
            slots=np.ascontiguousarray(self.slots[:, rows]),
            multipliers=np.ascontiguousarray(self.multipliers[:, rows]),
            groups=self.groups and self.groups.take(rows),
            splines=self.splines and self.splines.take(rows),
        )

    @staticmethod
    def joined(parts: Sequence[RawMatrix]) -> RawMatrix:
        return replace(
            parts[0],
            numeric=[np.concatenate(x) for x in zip(*(raw.numeric for raw in parts), strict=True)],
            slots=np.hstack([raw.slots for raw in parts]),
            multipliers=np.hstack([raw.multipliers for raw in parts]),
            groups=parts[0].groups and GroupedRows.joined([raw.groups for raw in parts]),
            splines=parts[0].splines and Splines.joined([raw.splines for raw in parts]),
        )

    def dense(self) -> Floats:
        raw = np.zeros((self.width, len(self)))
        raw[0] = 1
        if self.numeric:
            numeric = raw[1 : 1 + len(self.numeric)]
            np.concatenate(self.numeric, out=numeric.reshape(-1))
            numeric -= self.shift[:, None]
            numeric *= self.scale[:, None]
        if self.splines:
            raw[self.spline_columns] = self.splines.columns()
        for slots, m in zip(self.slots, self.multiplier_of, strict=True):
            raw[slots, np.arange(len(self))] = 1 if m < 0 else self.multipliers[m]
        return raw

    def sparse(self) -> Sparse:
        if self.splines:
            return self.expanded().sparse()
        rows, leading = len(self), 1 + len(self.numeric)
        values = np.ones((rows, leading + len(self.slots)))
        for j, column in enumerate(self.numeric):
            values[:, 1 + j] = (column - self.shift[j]) * self.scale[j]
        multiplied = np.flatnonzero(self.multiplier_of >= 0)
        values[:, leading + multiplied] = self.multipliers[self.multiplier_of[multiplied]].T
        where = np.hstack([np.broadcast_to(np.arange(leading), (rows, leading)), self.slots.T])
        starts = np.arange(rows + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), where.ravel(), starts), shape=(rows, self.width))

    def minus(self, other: RawMatrix) -> Sparse:
        """The change in R when numbers change and levels do not."""
        if self.splines or other.splines:
            return self.expanded().minus(other.expanded())
        changes = [
            (np.full(len(self), 1 + j), (ours - theirs) * self.scale[j])
            for j, (ours, theirs) in enumerate(zip(self.numeric, other.numeric, strict=True))
            if not (np.may_share_memory(ours, theirs) or np.array_equal(ours, theirs))
        ]
        changes += [
            (
                self.slots[f],
                (self.slots[f] == other.slots[f]) * (self.multipliers[m] - other.multipliers[m]),
            )
            for f, m in enumerate(self.multiplier_of)
            if m >= 0
        ]
        where, values = (np.array([change[k] for change in changes]).T.ravel() for k in (0, 1))
        starts = np.arange(len(self) + 1) * len(changes)
        return sparse.csr_array((values, where.astype(int), starts), shape=(len(self), self.width))

    def packed(self) -> Any:
        """Return the numeric columns as one argument for the kernels."""
        from glmkit.design.kernels.base import pack  # numba is slow to import

        if not self._packed:
            self._packed.append(pack(self.numeric))
        return self._packed[0]


def products(rows: Sparse, factor: Floats) -> Floats:
    dense = 4 * rows.nnz > np.prod(rows.shape)  # BLAS is then the faster
    return (rows.toarray() if dense else rows) @ factor


def flagged(absorbed: AbsorbedFactor, width: int) -> Mask:
    flags = np.zeros(width, bool)
    for factor in absorbed.crossed or (absorbed,):
        flags[factor.slots] = True
    return flags
