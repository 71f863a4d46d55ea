"""The products of `Compiled` in NumPy, which run until the kernels pay for their loading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from glmkit.arrays import Floats, Integers, Mask, runs
from glmkit.design.matrix import RawMatrix

BINS = 64  # of one variable, in `tallies`
_TILE_VALUES = 1 << 17  # of R that are written out at a time, and stay in cache
_TILE_ROWS = 2048  # at the least, so that the arithmetic outweighs the calls


class Run(Protocol):
    """Some consecutive rows of R."""

    @property
    def raw(self) -> RawMatrix: ...

    @property
    def start(self) -> int: ...

    @property
    def stop(self) -> int: ...

    def expanded(self) -> Run: ...


class _Entries(NamedTuple):
    """The one entry that each row has among the columns of a factor."""

    columns: slice  # of R, from the first to the last that these rows have
    level: Integers  # counted from the first of those
    values: Floats | None  # None for ones

    @classmethod
    def of(cls, run: Run) -> Iterator[_Entries]:
        for slots, values in _factors(run):
            first, last = (int(slots.min()), int(slots.max())) if len(slots) else (0, -1)
            yield cls(slice(first, last + 1), np.subtract(slots, first, dtype=np.intp), values)

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start

    def times(self, u: Floats) -> Floats:
        return u if self.values is None else u * self.values

    def totals(self, u: Floats) -> Floats:
        return np.asarray(np.bincount(self.level, self.times(u), self.width), float)


def matvec(run: Run, b: Floats) -> Floats:
    raw, eta = run.raw, np.full(run.stop - run.start, b[0])
    if len(eta) and (slopes := b[1 : 1 + len(raw.numeric)] * raw.scale).any():
        for x, slope in zip(_shifted(run), slopes.tolist(), strict=True):
            eta = blas.daxpy(x, eta, a=slope)
    for slots, values in _factors(run):
        eta += b.take(slots) if values is None else b.take(slots) * values
    if raw.splines:
        raw.splines.add_matvec(run.start, b[raw.spline_columns], eta)
    return eta


def rmatvec(run: Run, u: Floats) -> Floats:
    raw, u, out = run.raw, np.ascontiguousarray(u, float), np.zeros(run.raw.width)
    out[0] = u.sum()
    out[1 : 1 + len(raw.numeric)] = [x @ u for x in _shifted(run)] * raw.scale
    for slots, values in _factors(run):
        totals = np.bincount(slots, u if values is None else u * values)
        out[: len(totals)] += totals
    if raw.splines:
        out[raw.spline_columns] = raw.splines.rmatvec(run.start, u)
    return out


def score(
    run: Run,
    b: Floats,
    form: tuple[float, float, float],
    w: Floats,
    y: Floats,
    offset: Floats | None,
    weight: Floats | None,
) -> Floats:
    (p, q, r), eta = form, matvec(run, b)
    e = np.exp(np.clip(eta if offset is None else eta + offset, -700, 700))
    bottom = q + r * e if r else q
    share = 1 / bottom if weight is None else weight / bottom
    if len(w):
        w[:] = e / bottom * (q + (r - p * q) * y) * share
    return rmatvec(run, (y + e * (p * y - 1) if p else y - e) * share)


def gram(run: Run, w: Floats) -> Floats:
    return bordered_gram(run.expanded(), w, [], np.zeros(run.raw.width, bool))[0]


def bordered_gram(run: Run, w: Floats, factors: list[int], ours: Mask) -> tuple[Floats, Floats]:
    """Return R'WR in the columns that are not `ours`, and the rows that are, with their diagonal.

    Those rows are the columns of `factors`, whose products with each other are left out.
    """
    leading, entries = 1 + len(run.raw.numeric), list(_Entries.of(run))
    places, rest = np.where(ours, ours.cumsum(), (~ours).cumsum()) - 1, int((~ours).sum())
    out, border = np.zeros((rest, rest)), np.zeros((len(ours) - rest, rest + 1))
    if not len(w):
        return out, border
    for part, x in _tiles(run):
        out[:leading, :leading] += _weighted_square(x, w[part])
    at = [slice(p := places[e.columns.start], p + e.width) for e in entries]
    targets = [border if f in factors else out for f in range(len(entries))]
    for j, x in enumerate(_leading(run, w) if entries else ()):
        for e, span, target in zip(entries, at, targets, strict=True):
            target[span, j] = e.totals(x)
    for f, e in enumerate(entries):
        rows = np.arange(at[f].start, at[f].stop)
        squares = targets[f][rows, 0] if e.values is None else e.totals(e.times(w))
        targets[f][rows, -1 if f in factors else rows] = squares
        for g in range(f):
            a, b = (g, f) if g in factors else (f, g)
            if b not in factors:
                targets[a][at[a], at[b]] = _table(entries[a], entries[b], w)
    return np.where(np.tri(rest, dtype=bool), out, out.T), border


def cell_pattern(
    rows: Integers, columns: Integers, first: tuple[int, int], shape: tuple[int, int]
) -> tuple[Integers, Integers, Integers]:
    """Return each row's cell, and the cells' indices and pointers as compressed sparse rows."""
    keys = (rows.astype(np.int64) - first[0]) * shape[1] + (columns - first[1])
    cells, cell = np.unique(keys, return_inverse=True)
    pointers = cells.searchsorted(np.arange(shape[0] + 1) * shape[1])
    return cell.astype(np.uint32), (cells % shape[1]).astype(np.int32), pointers.astype(np.int32)


def quadratics(run: Run, a: Floats) -> tuple[Floats, Floats]:
    run, count, rows = run.expanded(), len(a), run.stop - run.start
    leading, (out, size) = 1 + len(run.raw.numeric), np.zeros((2, count, count, rows))
    factors = [(s.astype(np.intp), 1.0 if v is None else v) for s, v in _factors(run)]
    for j, k in combinations_with_replacement(range(count), 2):
        both = (a[j, k] + a[k, j]) / 2
        corner, border, diagonal = both[:leading, :leading], both[:leading], both.diagonal()
        for part, x in _tiles(run):
            products = corner @ x
            for slots, values in factors:
                m = values[part] if isinstance(values, np.ndarray) else values
                products += border.take(slots[part], axis=1) * (2 * m)
            out[j, k, part] = np.einsum("jn,jn->n", products, x)
            size[j, k, part] = np.abs(diagonal[:leading]) @ x**2
        for f, (slots, values) in enumerate(factors):
            out[j, k] += (squares := diagonal.take(slots) * values**2)
            size[j, k] += np.abs(squares)
            for other, beside in factors[:f]:
                out[j, k] += both.take(slots * len(both) + other) * (2 * values * beside)
        out[k, j] = out[j, k]
    return out, np.einsum("kkn->kn", size)


def bins(x: Floats, edges: Floats) -> Integers:
    return edges.searchsorted(x).astype(np.uint8)


def tallies(run: Run, bins: Sequence[Integers], u: Floats, plain: Floats) -> tuple[Floats, Floats]:
    run, shape = run.expanded(), (len(bins), BINS)
    leading, out = 1 + len(run.raw.numeric), np.zeros((*shape, len(u), run.raw.width))
    places = np.array(bins, np.int32).T + BINS * np.arange(len(bins), dtype=np.int32)
    sums = np.zeros((len(bins) * BINS, len(u) * leading + len(plain)))
    for part, x in _tiles(run):
        where = places[part]
        parts = np.ones(where.size), where.ravel(), len(bins) * np.arange(len(where) + 1)
        indicators = sparse.csc_array(parts, (len(sums), len(where)))
        sums += indicators @ np.vstack([*(x * v for v in u[:, part]), plain[:, part]]).T
    out[..., :leading] = sums[:, : len(u) * leading].reshape(*shape, len(u), leading)
    for e, (v, codes) in product(_Entries.of(run), enumerate(bins)):
        binned = _Entries(slice(0, BINS), codes.astype(np.intp), None)
        for k, weights in enumerate(u):
            out[v, :, k, e.columns] += _table(binned, e, weights)
    return out, sums[:, len(u) * leading :].reshape(*shape, len(plain))


def add_level_products(out: Floats, codes: Integers, w: Floats, run: Run) -> None:
    """Add w times each column of R to that column's row of `out`, by level."""
    run, levels = run.expanded(), _Entries(slice(0, out.shape[1]), codes.astype(np.intp), None)
    for sums, x in zip(out, _leading(run, w), strict=False):
        sums += levels.totals(x)
    for e in _Entries.of(run):
        out[e.columns] += _table(e, levels, w)


def _shifted(run: Run, part: slice | None = None) -> Iterator[Floats]:
    """Yield the numeric columns before they are scaled."""
    rows = part or slice(run.start, run.stop)
    for column, shift in zip(run.raw.numeric, run.raw.shift.tolist(), strict=True):
        yield column[rows] - shift if shift else column[rows]


def _leading(run: Run, w: Floats) -> Iterator[Floats]:
    """Yield w times the constant and each numeric column."""
    yield w
    for x, scale in zip(_shifted(run), run.raw.scale, strict=True):
        yield x * scale * w


def _tiles(run: Run) -> Iterator[tuple[slice, Floats]]:
    """Yield the constant and the numeric columns on a few rows at a time, in one reused array."""
    raw, rows, leading = run.raw, run.stop - run.start, 1 + len(run.raw.numeric)
    size = max(_TILE_ROWS, _TILE_VALUES // leading)
    tile = np.empty(leading * min(size, rows))
    for part in runs(rows, size):
        x = tile[: leading * (part.stop - part.start)].reshape(leading, -1)
        x[0] = 1
        columns = _shifted(run, slice(run.start + part.start, run.start + part.stop))
        for column, scale, out in zip(columns, raw.scale, x[1:], strict=True):
            np.multiply(column, scale, out=out)
        yield part, x


def _weighted_square(x: Floats, w: Floats) -> Floats:
    """Return x diag(w) x', and overwrite x. Unlike @, np.dot always releases the GIL."""
    if not (least := w.min()) >= 0:
        return np.dot(x * w, x.T)
    if not least == 1 == w.max():
        x *= np.sqrt(w)
    return np.dot(x, x.T)  # which takes half the multiplications


def _factors(run: Run) -> Iterator[tuple[Any, Floats | None]]:
    raw, rows = run.raw, slice(run.start, run.stop)
    for slots, m in zip(raw.slots, raw.multiplier_of, strict=True):
        yield slots[rows], None if m < 0 else raw.multipliers[m, rows]


def _table(a: _Entries, b: _Entries, w: Floats) -> Floats:
    cells = a.level * b.width
    cells += b.level
    totals = np.bincount(cells, a.times(b.times(w)), a.width * b.width)
    return np.asarray(totals, float).reshape(a.width, b.width)
