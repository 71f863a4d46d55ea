"""The products X b, X'u and X'WX for K linear predictors, in the solver's coordinates.

Each block sums in terms of R, and the total is mapped to the coordinates once.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse, runs, slices
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import AbsorbedFactor, Matrix, SplitGram, flagged
from glmkit.execution.base import Sums
from glmkit.linalg.arrow import ArrowMatrix
from glmkit.linalg.crossed import CrossedMatrix
from glmkit.linalg.crossed_layout import CrossedLayout
from glmkit.linalg.information import DenseInformation, Information
from glmkit.solver.regressors import Regressors
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.base import Block, Source

_RUN_ROWS = 1 << 15
_SMALL = 1 << 14  # entries; below this a dense product beats the overhead of a sparse one


class RowTerms(NamedTuple):
    """What each row of a block contributes to a pass. Any of it may be left out."""

    totals: Floats | float = 0.0  # already summed over the rows
    u: Floats | None = None  # (K, rows)
    w: Floats | None = None  # (K, K, rows), or (K, rows) if only its diagonal is not zero


class Products(NamedTuple):
    totals: Any
    dots: Floats  # X'u
    gram: Information | None  # X'WX


def predictors_of(raw: Matrix, raw_coefficients: list[Floats]) -> Floats:
    """Return X b, of shape (K, rows), from each predictor's coefficients of R."""
    if len(raw_coefficients) == 1 and len(b := raw_coefficients[0]) > 1 and (b[0] or b.any()):
        return raw.matvec(b)[None]
    eta = np.empty((len(raw_coefficients), len(raw)))
    for out, b in zip(eta, raw_coefficients, strict=True):
        out[:] = raw.matvec(b) if len(b) > 1 and (b[0] or b.any()) else b[0]
    return eta


def grams_of(raw: Matrix, x: Regressors, w: Floats) -> list[Any]:
    """Return a block's sums for `ModelMatrix.information`, in a basis that mixes no columns."""
    return _Rows(raw, x, []).gram(w)


def _by_runs(
    block: Block, raw_coefficients: list[Floats] | None, terms: Callable[[Block, Floats], RowTerms]
) -> RowTerms:
    """Return the terms of a block, found in runs of rows that stay in cache.

    A block is long when its sums are wide, as they are with many levels.
    """
    raw = cast(Compiled, block.raw)
    totals: Floats | float = 0.0
    whole: list[Any] = []
    for run in runs(len(block), _RUN_ROWS):
        part = Block(
            Compiled(raw.raw, raw.start + run.start, raw.start + run.stop),
            block.rows.take(run),
            None if block.weight is None else block.weight[run],
            block.start + run.start,
        )
        xb = predictors_of(part.raw, raw_coefficients) if raw_coefficients else np.empty(0)
        found = terms(part, xb)
        if len(part) == len(block):
            return found
        whole = whole or [
            x if x is None else np.empty((*x.shape[:-1], len(block))) for x in found[1:]
        ]
        totals = totals + found.totals
        for out, x in zip(whole, found[1:], strict=True):
            if x is not None:
                out[..., run] = x
    return RowTerms(totals, *whole)


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    basis: Reparametrization

    def sums(
        self, source: Source, coords: Floats | None, terms: Callable[[Block, Floats], RowTerms]
    ) -> Products:
        """Take one pass. `terms` is given each block, with X coords for its rows."""
        if constant := self._of_constant:
            return constant.sums(source, coords, terms)
        if self._is_plain:
            return self._plain_sums(source, coords, terms)
        point = (
            None
            if coords is None
            else (self.plain_raw_coefficients(coords), coords[self.basis.mixed])
        )
        x, mixed_raw_coefficients = self.basis.x, self._mixed_raw_coefficients

        def of_block(block: Block) -> Sums:
            rows = _Rows(
                block.raw,
                x,
                [
                    predictors_of(block.raw, raw_coefficients)
                    for raw_coefficients in mixed_raw_coefficients
                ],
            )
            if x.absorbed and isinstance(block.raw, Compiled) and not rows.mixed:
                totals, u, w = _by_runs(block, point and point[0], terms)
            else:
                totals, u, w = terms(block, rows.matvec(*point) if point else np.empty(0))
            dots = np.empty(0) if u is None else rows.rmatvec(u)
            return totals, dots, *([] if w is None else rows.gram(w))

        totals, dots, *gram = source.sum(of_block)
        return Products(
            totals,
            self.gathered(dots) if len(dots) else dots,
            self.information(*gram) if gram else None,
        )

    @cached_property
    def _of_constant(self) -> ModelMatrix | None:
        """The same matrix from R's constant alone, if it is the intercept of a larger model."""
        x = self.basis.x
        if len(x.used) > 1 or len(x.codings) > 1 or len(x) == 1 or not x.has_intercept(0):
            return None
        alone = Regressors((x.codings[0][:1, :1],), x.used, x.origin[:1], x.intercepts)
        return None if x.absorbed else ModelMatrix(Reparametrization.plain(alone))

    @cached_property
    def _is_plain(self) -> bool:
        """Whether there is one predictor, with no mixed column and no absorbed factor."""
        x, mixed = self.basis.x, self.basis.combinations.shape[1]
        return len(x.codings) == 1 and x.codings[0].shape[0] > 1 and not (x.absorbed or mixed)

    def _plain_sums(
        self, source: Source, coords: Floats | None, terms: Callable[[Block, Floats], RowTerms]
    ) -> Products:
        """Return the sums for X = R C directly, which spares a small fit a twentieth."""
        (c,) = self._codings
        b = None if coords is None else [c @ coords]

        def of_block(block: Block) -> Sums:
            raw = block.raw
            totals, u, w = terms(block, predictors_of(raw, b) if b else np.empty(0))
            dots = np.empty(0) if u is None else raw.rmatvec(u[0])
            return (totals, dots) if w is None else (totals, dots, raw.gram(w.ravel()))

        totals, dots, *gram = source.sum(of_block)
        (t,) = self._transposed
        information = DenseInformation(t @ (t @ gram[0]).T) if gram else None
        return Products(totals, t @ dots if len(dots) else dots, information)

    def plain_raw_coefficients(self, coords: Floats) -> list[Floats]:
        """Return the coordinates that are not mixed as each predictor's coefficients of R."""
        plain = coords[~self.basis.mixed] if self._mixed_raw_coefficients else coords
        return [c @ plain[part] for c, part in zip(self._codings, self._parts, strict=True)]

    def gathered(self, dots: Floats) -> Floats:
        """Return X'u, given each R'u_k and then the products with the mixed columns."""
        plain = [c @ dots[rows] for c, rows in zip(self._transposed, self._in_dots, strict=True)]
        if not self._mixed_raw_coefficients:
            return np.concatenate(plain) if plain[1:] else plain[0]
        out = np.empty((len(self.basis), *dots.shape[1:]))
        out[~self.basis.mixed] = np.concatenate(plain)
        out[self.basis.mixed] = dots[self._in_dots[-1].stop :]
        return out

    def information(self, of_mixed: Floats, *sums: Any) -> Information:
        """Return X'WX, given the blocks' sums for it."""
        count, mixed, layout = len(self._codings), self.basis.mixed, self._layout
        rests = layout.rests if layout else self._transposed
        by_pair = dict(zip(combinations_with_replacement(range(count), 2), sums, strict=False))
        cells = {}
        for (j, k), gram in by_pair.items():
            cells[j, k] = np.zeros((rests[j].shape[0], rests[k].shape[0]))
            if np.ndim(getattr(gram, "corner", gram)):
                cells[j, k] = (rests[k] @ (rests[j] @ getattr(gram, "corner", gram)).T).T
            cells[k, j] = cells[j, k].T
        every = range(count)
        corner = (
            np.block([[cells[j, k] for k in every] for j in every]) if count > 1 else cells[0, 0]
        )
        others = layout.others if layout else np.ones(len(mixed), bool)
        with_mixed = of_mixed
        if self._mixed_raw_coefficients:
            with_mixed, plain = self.gathered(of_mixed.T), ~mixed[others]
            corner, plain_corner = np.empty((len(plain), len(plain))), corner
            corner[np.ix_(plain, plain)] = plain_corner
            corner[:, ~plain], corner[~plain] = with_mixed[others], with_mixed[others].T
        if not (layout and layout.predictors):
            return DenseInformation(corner)
        if tables := sums[len(by_pair) :]:
            return self._crossed(layout, by_pair, corner, of_mixed, tables)
        return self._arrow(layout, by_pair, corner, with_mixed)

    def _crossed(
        self,
        layout: _Layout,
        by_pair: dict[tuple[int, int], Any],
        corner: Floats,
        of_mixed: Floats,
        tables: tuple[Sparse, ...],
    ) -> CrossedMatrix:
        """Return the information where several large factors enter the first predictor."""
        absorbed = cast(AbsorbedFactor, self.basis.x.absorbed)
        borders = [
            gram.border @ rest.T
            if isinstance(gram := by_pair[0, k], SplitGram)
            else np.zeros((layout.positions.shape[1], rest.shape[0]))
            for k, rest in enumerate(layout.rests)
        ]
        border = np.hstack(borders) if borders[1:] else borders[0]
        if (mixed := self.basis.mixed[layout.others]).any():
            border, plain = np.empty((len(border), len(mixed))), border
            border[:, ~mixed] = plain
            border[:, mixed] = of_mixed[:, self._in_dots[0]][:, layout.slots].T
        sizes, cells = by_pair[0, 0].diagonal, dict(zip(absorbed.pairs, tables, strict=True))
        return CrossedMatrix(self._crossed_layout, sizes, cells, border, corner)

    @cached_property
    def _crossed_layout(self) -> CrossedLayout:
        x, layout = self.basis.x, cast(_Layout, self._layout)
        absorbed = cast(AbsorbedFactor, x.absorbed)
        factors = tuple(slices(f.slots.stop - f.slots.start for f in absorbed.crossed))
        places = layout.positions[0], 0 if x.has_intercept(0) else -1, layout.others
        return CrossedLayout(
            factors, absorbed.largest, *places, absorbed.writable, absorbed.singular, absorbed.null
        )

    def _arrow(
        self, layout: _Layout, by_pair: dict[tuple[int, int], Any], corner: Floats, mixed: Floats
    ) -> ArrowMatrix:
        m, levels = layout.positions.shape
        plain = np.flatnonzero(~self.basis.mixed[layout.others])
        places = [plain[part] for part in slices(rest.shape[0] for rest in layout.rests)]
        blocks, border = np.zeros((m, m, levels)), np.zeros((m, levels, len(corner)))
        for (a, j), k in product(enumerate(layout.predictors), range(len(places))):
            if isinstance(gram := by_pair[min(j, k), max(j, k)], SplitGram):
                border[a][:, places[k]] = (layout.rests[k] @ gram.border.T).T
                if k in layout.predictors:
                    blocks[a, layout.predictors.index(k)] = gram.diagonal
        border *= layout.values[..., None]
        blocks *= layout.values * layout.values[:, None]
        if self._mixed_raw_coefficients:
            present = (layout.positions >= 0)[..., None]
            border[..., self.basis.mixed[layout.others]] = mixed[layout.positions] * present
        return ArrowMatrix(layout.positions, layout.others, blocks, border, corner)

    @cached_property
    def _mixed_raw_coefficients(self) -> list[list[Floats]]:
        return [self.basis.x.raw_coefficients(b) for b in self.basis.combinations.T]

    @cached_property
    def _plain(self) -> list[Integers]:
        """The columns of each predictor that are not mixed."""
        plain = self.basis.columns[~self.basis.mixed]
        if len(self.basis.x.codings) == 1:
            return [plain]
        return [plain[(p.start <= plain) & (plain < p.stop)] - p.start for p in self.basis.x.parts]

    @cached_property
    def _parts(self) -> list[slice]:
        return slices(map(len, self._plain))

    @cached_property
    def _in_dots(self) -> list[slice]:
        return slices(coding.shape[0] for coding in self.basis.x.codings)

    @cached_property
    def _codings(self) -> list[Sparse | Floats]:
        pairs = zip(self.basis.x.codings, self._plain, strict=True)
        return [_dense_if_small(coding)[:, plain] for coding, plain in pairs]

    @cached_property
    def _transposed(self) -> list[Sparse | Floats]:
        return [coding.T for coding in self._codings]

    @cached_property
    def _layout(self) -> _Layout | None:
        if not (absorbed := self.basis.x.absorbed):
            return None
        slots = flagged(absorbed, max(coding.shape[0] for coding in self.basis.x.codings))
        places = np.flatnonzero(~self.basis.mixed)
        predictors, positions, values, rests = [], [], [], []
        others = np.ones(len(self.basis), bool)
        for k, coding in enumerate(map(sparse.csr_array, self._codings)):
            at = places[self._parts[k]]
            if coding.shape[0] > 1 and (entries := coding[slots].tocoo()).nnz:
                predictors.append(k)
                positions.append(np.full(entries.shape[0], -1))
                values.append(np.zeros(entries.shape[0]))
                positions[-1][entries.row], values[-1][entries.row] = at[entries.col], entries.data
                others[at[entries.col]] = False
                if absorbed.crossed and self.basis.x.has_intercept(k):
                    others[at[0]] = False
            if coding.shape[0] > 1:
                coding = coding[~slots]
            rests.append(_dense_if_small(coding[:, others[at]]).T)
        shape = len(predictors), int(slots.sum())
        arrays = np.reshape(positions, shape).astype(np.intp), np.reshape(values, shape)
        return _Layout(slots, predictors, *arrays, others, rests)


class _Layout(NamedTuple):
    """Where the levels of the absorbed factor lie among the coordinates."""

    slots: Mask  # its columns of R
    predictors: list[int]  # the m that it enters
    positions: Integers  # (m, levels), as in `ArrowMatrix`
    values: Floats  # (m, levels), each level's entry in its column of X
    others: Mask
    rests: list[Sparse | Floats]  # each C_k', without the factor's slots and coordinates


@dataclass(frozen=True, eq=False)
class _Rows:
    """A block's R, and each mixed column as an array of shape (K, rows)."""

    raw: Matrix
    x: Regressors
    mixed: list[Floats]

    def matvec(self, raw_coefficients: list[Floats], of_mixed: Floats) -> Floats:
        eta = predictors_of(self.raw, raw_coefficients)
        for coordinate, column in zip(of_mixed, self.mixed, strict=True):
            eta = eta + coordinate * column
        return eta

    def rmatvec(self, u: Floats) -> Floats:
        dots = [
            self.raw.rmatvec(v) if coding.shape[0] > 1 else v.sum(keepdims=True)
            for coding, v in zip(self.x.codings, u, strict=True)
        ]
        dots += [np.array([np.vdot(column, u)]) for column in self.mixed]
        return np.concatenate(dots) if dots[1:] else dots[0]

    def gram(self, w: Floats) -> list[Any]:
        """Return X'W times each mixed column, each R'W_jk R, and any tables of cells."""
        diagonal = w.ndim == 2
        weighted = (w * x if diagonal else np.einsum("jkn,kn->jn", w, x) for x in self.mixed)
        grams: list[Any] = [np.array([self.rmatvec(v) for v in weighted])]
        for j, k in combinations_with_replacement(range(len(w)), 2):
            if not diagonal:
                grams.append(self._cross(j, k, w[j, k]))
            elif j < k:
                grams.append(0.0)
            elif j and self.x.codings[j] is self.x.codings[0] and np.array_equal(w[j], w[0]):
                grams.append(deepcopy(grams[1]))  # as for every class of a softmax
            else:
                grams.append(self._cross(j, j, w[j]))
        if (absorbed := self.x.absorbed) and absorbed.crossed and self.x.codings[0].shape[0] > 1:
            grams += self.raw.tables(w[0] if diagonal else w[0, 0], absorbed)
        return grams

    def _cross(self, j: int, k: int, w: Floats) -> Floats | SplitGram:
        left, right = (self.x.codings[i].shape[0] > 1 for i in (j, k))
        absorbed = self.x.absorbed
        if left and right:
            return self.raw.split_gram(w, absorbed) if absorbed else self.raw.gram(w)
        if not (left or right):  # a parameter shared by all rows needs only R's constant
            return w.sum().reshape(1, 1)
        dots = self.raw.rmatvec(w)[:, None]
        if not absorbed:
            return dots if left else dots.T
        slots = flagged(absorbed, len(dots))
        return SplitGram(np.empty(0), dots[slots], dots[~slots] if left else dots[~slots].T)


def _dense_if_small(coding: Sparse) -> Sparse | Floats:
    return coding.toarray() if coding.shape[0] * coding.shape[1] <= _SMALL else coding
