"""The information of a model with several large factors, whose cells form sparse tables.

The largest factor is eliminated exactly. The levels of the others are solved for by conjugate
gradients, and only the Schur complement of the remaining coefficients is factored densely.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask, Sparse
from glmkit.linalg.arrow import ArrowMatrix
from glmkit.linalg.cholesky import Cholesky, independent, made_positive
from glmkit.linalg.conjugate_gradients import Indefinite, SchurComplement
from glmkit.linalg.covariance import Covariance, gather
from glmkit.linalg.crossed_inverse import CrossedInverse
from glmkit.linalg.crossed_layout import CrossedLayout
from glmkit.linalg.crossed_rank import by_components, by_solving
from glmkit.linalg.implicit import Deferred, ImplicitCovariance
from glmkit.linalg.information import DenseInformation, Dependence, Information, densified
from glmkit.threads import in_order

_LOOSE = 1e-3  # the error of a regression on the levels; its sum of squares has twice the digits
_TIGHT = 1e-9
_RIDGE = 1e-7  # keeps rounding errors from growing along the null vectors of a singular matrix
_WELL_APART = 0.1  # pivots, above which loose regressions will do
_THREADED_CELLS = 1 << 17


class _Reduced(NamedTuple):
    """The system that is left once the largest factor is eliminated."""

    weights: Floats  # the inverse of that factor's diagonal, or 0 for a slot with no part
    table: Sparse  # its slots by those of the other factors
    means: Floats  # (its slots, r): of the other columns
    levels: SchurComplement
    border: Floats  # (other slots, r)
    corner: Floats


class _Regression(NamedTuple):
    """The other columns' regression on the levels of the reduced system."""

    coefficients: Floats  # (other slots, r)
    schur: Floats  # the products of the residuals


@dataclass(frozen=True, eq=False)
class CrossedMatrix(Information):
    """The sums cover every slot, whether or not it has a coordinate."""

    layout: CrossedLayout
    sizes: Floats  # the diagonal, by slot
    tables: dict[tuple[int, int], Sparse]  # by pair of factors, the largest first if it is one
    border: Floats  # (slots, r)
    corner: Floats  # (r, r)

    def __len__(self) -> int:
        return len(self.layout.others)

    def __add__(self, other: CrossedMatrix) -> CrossedMatrix:
        tables = {pair: t + other.tables.get(pair, 0) for pair, t in self.tables.items()}
        sums = self.sizes + other.sizes, tables, self.border + other.border
        return CrossedMatrix(self.layout, *sums, self.corner + other.corner)

    def __matmul__(self, x: Floats) -> Floats:
        layout = self.layout
        effects, rest = layout.effects(x), x[layout.others]
        product = (effects.T * self.sizes).T + self.border @ rest
        for (f, g), table in self.tables.items():
            product[layout.factors[f]] += table @ effects[layout.factors[g]]
            product[layout.factors[g]] += table.T @ effects[layout.factors[f]]
        out = layout.totals(product)
        out[layout.others] = self.border.T @ effects + self.corner @ rest
        return out

    def diagonal(self) -> Floats:
        out = self.layout.totals(self.sizes)
        out[self.layout.others] = self.corner.diagonal()
        return out

    def restricted(self, kept: Mask) -> CrossedMatrix:
        rest = kept[self.layout.others]
        border, corner = self.border[:, rest], self.corner[np.ix_(rest, rest)]
        return replace(self, layout=self.layout.restricted(kept), border=border, corner=corner)

    def plus_diagonal(self, diagonal: Floats) -> CrossedMatrix:
        """The levels take no penalty, and need no damping."""
        return replace(self, corner=self.corner + np.diag(diagonal[self.layout.others]))

    def gram_of(self, rows: Floats | Sparse) -> CrossedMatrix:
        rest = sparse.csc_array(rows)[:, self.layout.others]
        corner = densified(rest.T @ rest)
        return CrossedMatrix(self.layout, 0 * self.sizes, {}, 0 * self.border, corner)

    def cholesky(self) -> CrossedCholesky | None:
        with suppress(Indefinite):
            return self.factored(self._regression)
        return None

    def factored(self, regression: _Regression) -> CrossedCholesky | None:
        if not (rest := Cholesky.of(regression.schur)):
            return None
        # Pivots are relative to the corner, so that they show dependence on the levels too.
        norms = np.sqrt(np.maximum(self.corner.diagonal(), rest.norms**2))
        lower = np.asfortranarray(rest.lower * (rest.norms / norms)[:, None])
        return CrossedCholesky(lower, norms, self, regression.coefficients)

    def made_definite(self, first: Mask | None = None) -> CrossedMatrix:
        """The levels come first. Those with negative cells are damped as little as will do."""
        negative, factors = np.zeros(len(self.sizes)), self.layout.factors
        for (f, g), table in self.tables.items():
            cells = (abs(table) - table) / 2
            negative[factors[f]] += cells.sum(axis=1)
            negative[factors[g]] += cells.sum(axis=0)
        least = 1e-12 * np.diag(np.abs(self.corner.diagonal()))
        for damping in (0, 0.25, 1, 2, 8, 64):
            found = replace(self, sizes=np.abs(self.sizes) + damping * negative)
            with suppress(Indefinite):
                schur = found._regression.schur
                return replace(found, corner=self.corner - schur + made_positive(schur) + least)
        return self

    def independent(self, tolerance: float) -> Mask:
        """The levels come first, whatever their place among the coefficients."""
        chosen, others = self.diagonal() > 0, self.layout.others
        if others.any():
            with suppress(Indefinite):
                schur = self._regression.schur
                chosen[others] = independent(schur, tolerance, self.corner.diagonal())
        return chosen

    def residuals(self, weak: Mask) -> Floats:
        regression = self.regression(_TIGHT)
        rest = DenseInformation(regression.schur).residuals(weak[self.layout.others])
        return self.partialled(regression.coefficients, rest)

    def dependent_within_levels(self) -> Dependence:
        layout = self.layout
        places = layout.positions, layout.intercept, len(self)
        found = by_components(layout.factors, *places, self.sizes, self.tables)
        if len(layout.factors) < 3:
            return found
        kept = ~found.dependent
        smaller = self.restricted(kept)
        reduced, layout = smaller.reduced, smaller.layout
        slots, null, complete = by_solving(reduced.levels, ~layout.absent[layout.rest])
        of_large = -sparse.diags_array(reduced.weights) @ (reduced.table @ null)
        by_slot = layout.from_effects.tocsc()
        null = by_slot[:, layout.large] @ of_large + by_slot[:, layout.rest] @ null
        null.data[np.abs(null.data) < 1e-7] = 0
        null = sparse.eye_array(len(self), format="csc")[:, kept] @ null
        found.dependent[self.layout.positions[layout.rest[slots]]] = True
        return Dependence(found.dependent, sparse.hstack([found.null, null], "csr"), complete)

    @cached_property
    def reduced(self) -> _Reduced:
        layout, sizes, border = self.layout, self.sizes, self.border
        others = [g for g in range(len(layout.factors)) if g != layout.largest]
        tables = [self.tables[layout.largest, g] for g in others]
        table = sparse.hstack(tables, "csr") if tables[1:] else tables[0]
        size, of_large, absent = sizes[layout.large], border[layout.large], layout.absent
        if layout.intercept >= 0 and size[absent[layout.large]].any():
            # The slots that have no coordinate share the intercept with the first.
            slots = np.arange(len(size))
            places = np.where(absent[layout.large], 0, slots), slots
            pooling = sparse.csr_array((np.ones(len(size)), places), (len(size),) * 2)
            size, table, of_large = pooling @ size, pooling @ table, pooling @ of_large
        if (size < 0).any():
            raise Indefinite
        weights = 1 / np.where(absent[layout.large] | (size == 0), np.inf, size)
        means, present = of_large * weights[:, None], ~absent[layout.rest]
        between, widths = None, [each.shape[1] for each in tables]
        if others[1:]:
            blocks = [[self.tables.get((f, g)) for g in others] for f in others]
            for k, width in enumerate(widths):
                blocks[k][k] = sparse.csr_array((width, width))
            between = sparse.block_array(blocks, format="coo")
        groups = np.repeat(np.eye(len(widths), dtype=bool), widths, axis=1) & present
        diagonal = sizes[layout.rest] * (1 + _RIDGE * layout.singular)
        levels = SchurComplement.of(diagonal, between, table, weights, groups)
        if layout.near_null:
            vectors, held = layout.near_null
            levels = levels.knowing(vectors, held @ sizes)
        return _Reduced(
            weights,
            table,
            means,
            levels,
            (border[layout.rest] - table.T @ means) * present[:, None],
            self.corner - of_large.T @ means,
        )

    @cached_property
    def _regression(self) -> _Regression:
        if any(table.data.min(initial=0) < 0 for table in self.tables.values()):
            # A solve for a random vector meets any direction of negative curvature.
            sizes = self.sizes[self.layout.rest].clip(0)
            noise = np.random.default_rng(0).standard_normal(len(sizes)) * np.sqrt(sizes)
            self.reduced.levels.solve(noise, None, _TIGHT)
        loose = self.regression(_LOOSE)
        return loose if independent(loose.schur, _WELL_APART).all() else self.regression(_TIGHT)

    def regression(self, tolerance: float) -> _Regression:
        _, table, _, levels, border, corner = self.reduced
        starts = self.layout.regressions.get(border.shape, 0 * border)
        starts = starts * (levels.weights > 0)[:, None]
        totals = np.maximum(corner.diagonal(), 1e-12 * np.abs(self.corner.diagonal()))
        y, each = np.empty(border.shape), in_order if table.nnz > _THREADED_CELLS else map

        @np.errstate(all="ignore")  # as the fit has, which a thread does not inherit
        def solve(j: int) -> None:
            y[:, j] = levels.solve(border[:, j].copy(), starts[:, j], tolerance, totals[j])

        list(each(solve, range(len(totals))))
        self.layout.regressions[border.shape] = y
        explained = y.T @ (2 * border - levels @ y)  # whose error is of second order
        return _Regression(y, corner - (explained + explained.T) / 2)

    def partialled(self, regression: Floats, x: Floats) -> Floats:
        """Return the coordinates of some mixes of the other columns, less their fit by levels."""
        return self.completed(0.0, -regression @ x, x)

    def completed(self, totals: Floats | float, rest: Floats, x: Floats) -> Floats:
        """Return all the coordinates, by solving for the largest factor, given its totals."""
        layout, reduced = self.layout, self.reduced
        effects = np.empty((len(layout.positions), *x.shape[1:]))
        effects[layout.rest] = rest
        effects[layout.large] = ((totals - reduced.table @ rest).T * reduced.weights).T
        effects[layout.large] -= reduced.means @ x
        out = layout.from_effects @ effects
        out[layout.others] = x
        return out

    def eliminated(self, b: Floats) -> tuple[Floats, Floats]:
        """Return a right-hand side for the largest factor, and for the reduced system's levels."""
        layout, reduced = self.layout, self.reduced
        by_slot = b @ layout.from_effects
        totals = by_slot[layout.large]
        rest = by_slot[layout.rest] - (totals * reduced.weights) @ reduced.table
        return totals, rest * (reduced.levels.weights > 0)

    def arrow(self) -> ArrowMatrix:
        """Return the same matrix with only the largest factor's block left out."""
        positions = self.layout.positions[self.layout.large]
        others = ~np.isin(np.arange(len(self)), positions)
        columns = sparse.csc_array(self.sparse()[:, others])
        border = gather(columns.toarray(), positions[None])
        blocks = gather(self.diagonal(), positions[None, None])
        return ArrowMatrix(positions[None], others, blocks, border, columns[others].toarray())

    def sparse(self) -> Sparse:
        """Return the whole matrix, over the coordinates."""
        layout, every = self.layout, range(len(self.layout.factors))
        blocks = [[self.tables.get((f, g)) for g in every] for f in every]
        for f, slots in enumerate(layout.factors):
            blocks[f][f] = sparse.diags_array(self.sizes[slots] / 2)
        half = sparse.block_array(
            [
                [sparse.block_array(blocks), sparse.csr_array(self.border)],
                [None, sparse.csr_array(self.corner / 2)],
            ],
            format="csr",
        )
        unit = sparse.eye_array(len(self) + 1, len(self), format="csr")
        intercepts = np.full(len(layout.positions) + len(self.corner), -1)
        intercepts[layout.large] = layout.intercept
        to_slots = (
            unit[np.append(layout.positions, np.flatnonzero(layout.others))] + unit[intercepts]
        )
        half = to_slots.T @ half @ to_slots
        return sparse.csr_array(half + half.T)


@dataclass(frozen=True, eq=False)
class CrossedCholesky(Cholesky):
    """The solver of a `CrossedMatrix`. `lower` and `norms` are of its last Schur complement."""

    matrix: CrossedMatrix
    regression: Floats
    multiple: float = 1.0  # of that matrix

    @property
    def log_determinant(self) -> float:
        raise NotImplementedError("conjugate gradients give no determinant")

    def times(self, multiple: float) -> Self:
        return replace(self, multiple=self.multiple * multiple)

    def solve(self, b: Floats) -> Floats:
        """Return A^-1 b, to about six digits."""
        if b.ndim > 1:
            return np.column_stack([self.solve(column) for column in b.T])
        return self._solved(b, _LOOSE**2)

    def roughly(self, b: Floats) -> Floats:
        """Return A^-1 b, to about three digits."""
        return self._solved(b, _LOOSE)

    def _solved(self, b: Floats, tolerance: float) -> Floats:
        matrix, reduced = self.matrix, self.matrix.reduced
        totals, right = matrix.eliminated(b)
        try:
            rough = reduced.levels.solve(right, None, _LOOSE)
            explained = rough @ reduced.border + (right - reduced.levels @ rough) @ self.regression
            x = super().solve(b[matrix.layout.others] - totals @ reduced.means - explained)
            start = rough - self.regression @ x
            rest = reduced.levels.solve(right - reduced.border @ x, start, tolerance)
        except Indefinite:
            return b * np.nan
        return matrix.completed(totals, rest, x) / self.multiple

    def inverse(self) -> Covariance:
        matrix, layout = self.matrix, self.matrix.layout
        tight = matrix.factored(matrix.regression(_TIGHT)) or self
        shared = matrix.partialled(tight.regression, Cholesky.inverse(tight).factor)
        inverse = CrossedInverse(matrix, shared)
        write = inverse.explicit if layout.writable else None
        diagonal = inverse.diagonal if layout.writable and len(layout.factors) == 2 else None
        deferred = Deferred(~layout.others, write, inverse.widened, inverse.row_variances, diagonal)
        return ImplicitCovariance(shared, len(matrix), deferred)
