"""The rows whose linear predictors are infinite, under separation, or are left open by aliasing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, spatial

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.errors import InputError
from glmkit.model.estimate import Estimate
from glmkit.solver.rank import NullSpace
from glmkit.solver.separation.cone import ZERO, column_scale
from glmkit.solver.separation.limit_signs import distinct, groups
from glmkit.sql.expression import NULL, Value, case, total
from glmkit.sql.functions import any_of
from glmkit.sql.linear import Product
from glmkit.sql.variables import Variables

_DIMENSIONS, _EDGES = 8, 500  # of a cone that has more faces than dimensions


@dataclass(frozen=True, eq=False)
class Limits:
    """A contrast of the predictors is infinite if it moves one way along every edge of the cone."""

    variables: Variables

    def applied(self, contrast: Floats, finite: Value, low: float, high: float) -> Value:
        """Return `finite`, or else the value at the limit that the contrast runs to."""
        aliased = [abs(x) > slack for x, slack in self._along(self._aliased, contrast)]
        moves = [*self._along(self._rays, contrast)]
        rises, falls = any_of([x > s for x, s in moves]), any_of([x < -s for x, s in moves])
        return case(
            [(any_of([*aliased, rises & falls]), NULL), (rises, high), (falls, low)], finite
        )

    @property
    def separated(self) -> bool:
        return bool(self._estimate.solution.separation)

    @property
    def _estimate(self) -> Estimate:
        return self.variables.estimate

    @cached_property
    def _aliased(self) -> list[tuple[Floats, float]]:
        """One irregular mix of the aliased directions, which moves any row that they do."""
        if not (space := self._estimate.solution.aliased):
            return []
        sizes = abs(space.directions).max(axis=0).toarray().ravel()
        return [_direction(space, (2 + np.sin(np.arange(1, len(sizes) + 1) ** 1.5)) / sizes)]

    @cached_property
    def _rays(self) -> list[tuple[Floats, float]]:
        """The recession cone's edges. Those that each move one level of a term are added up."""
        if not (separation := self._estimate.solution.separation):
            return []
        free, owners = separation.free, self._owners()
        merged: dict[object, Floats] = {}
        for number, mix in enumerate(_edges(separation.fewest_constraints())):
            direction, _ = _direction(free, mix)
            first, *others = np.flatnonzero(np.abs(direction) > 1e-10)
            key = number if others or owners[first] < 0 else (owners[first], direction[first] > 0)
            merged[key] = merged.get(key, 0) + mix / np.abs(free.directions @ mix).max()
        return [_direction(free, mix) for mix in merged.values()]

    def _owners(self) -> Integers:
        """Label alike the coefficients of a term whose columns share no row; others are -1."""
        predictors = self._estimate.predictors
        owners = np.full(len(predictors.names), -1)
        for role, part in zip(predictors.roles, predictors.parts, strict=True):
            for block in predictors.designs[role.formula].column_blocks:
                if block.diagonal and not block.keys:
                    owners[part.start + block.positions] = part.start + block.positions[0]
        return owners

    def _along(
        self, directions: Sequence[tuple[Floats, float]], contrast: Floats
    ) -> Iterator[tuple[Value, float]]:
        """Yield how a contrast moves along each direction, and how much of that is rounding."""
        predictors = self._estimate.predictors
        for direction, slack in directions:
            by_formula: dict[str | None, Floats] = {}
            for role, part, c in zip(predictors.roles, predictors.parts, contrast, strict=True):
                if c and part.stop > part.start:
                    by_formula[role.formula] = by_formula.get(role.formula, 0) + c * direction[part]
            designs = ((predictors.designs[name], d) for name, d in by_formula.items())
            products = (Product(self.variables, x, d * x.scale, 1e-3 * slack) for x, d in designs)
            yield total(product.value() for product in products), slack


def _direction(space: NullSpace, mix: Floats) -> tuple[Floats, float]:
    direction = space.directions @ mix
    size = np.abs(direction).max()
    return direction / size, 1e-8 + float(space.slack @ np.abs(mix)) / size


def _edges(a: Sparse) -> Iterator[Floats]:
    """Yield directions whose non-negative mixes make up the cone A z >= 0."""
    scale, group = column_scale(a), groups(a)
    a = (a * scale).tocsc()
    for label in np.unique(group):
        columns = np.flatnonzero(group == label)
        rows = distinct(a, columns)[1].toarray() if a[:, columns].nnz else np.zeros((1, 1))
        moving, still = linalg.orth(rows.T, ZERO), linalg.null_space(rows, ZERO)
        for edge in (*(_pointed_edges(rows @ moving) @ moving.T), *still.T, *-still.T):
            z = np.zeros(len(scale))
            z[columns] = edge
            yield z * scale


def _pointed_edges(a: Floats) -> Floats:
    """Return the edges of a cone that holds no line. They are normal to the faces of its dual."""
    count, dimensions = a.shape
    if dimensions < 2:
        return np.sign(a[:1]) if a.size and abs(np.sign(a).sum()) == count else a[:0]
    if count == dimensions:
        return linalg.inv(a).T
    if dimensions <= _DIMENSIONS:
        faces = spatial.ConvexHull(np.vstack([np.zeros(dimensions), a])).equations
        normals = -faces[np.abs(faces[:, -1]) < ZERO, :-1]
        normals = normals[np.unique(normals.round(9), axis=0, return_index=True)[1]]
        if len(normals) <= _EDGES:
            return normals
    raise InputError(
        f"The outcomes are separated in {dimensions} directions at once, so the data leave the "
        'predictions open in a region too intricate for SQL. Fit with penalty="firth", or a ridge.'
    )
