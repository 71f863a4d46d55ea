"""The columns that the solver works in: those of X, with the nearly dependent ones replaced.

A column that is almost a combination of earlier ones is replaced by its residual on them,
computed row by row. That gains what a QR factorisation would, for the price of those columns
alone, and every other column keeps its fast product.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.linalg.constraints import Constraints
from glmkit.linalg.covariance import Covariance, LevelCovariance, scatter
from glmkit.linalg.implicit import ImplicitCovariance
from glmkit.solver.regressors import Regressors


@dataclass(frozen=True, eq=False)
class Reparametrization:
    """Coordinates give the coefficients b = T coords. Most columns of T are unit vectors."""

    x: Regressors  # each coordinate stands for one of its used coefficients
    mixed: Mask  # the coordinates whose column of T is a combination
    combinations: Floats  # those columns

    @classmethod
    def plain(cls, x: Regressors) -> Reparametrization:
        return cls(x, np.zeros(len(x.used), bool), np.empty((len(x), 0)))

    def __len__(self) -> int:
        return len(self.mixed)

    @property
    def columns(self) -> Integers:
        return self.x.used

    @cached_property
    def first_count(self) -> int:
        """How many coordinates the first predictor has."""
        return int(self.columns.searchsorted(self.x.parts[0].stop))

    @cached_property
    def constraints(self) -> Constraints | None:
        """Any constraints on the coefficients, as constraints on the coordinates."""
        given = self.x.constraints
        return given and given.with_rows(self.functionals(given.padded(len(self.x)).rows))

    def coefficients(self, coords: Floats) -> Floats:
        """Return T coords, for a vector or for each column."""
        if not self.mixed.any():
            return scatter(coords, self.columns, len(self.combinations))
        b = self.combinations @ coords[self.mixed]
        b[self.columns[~self.mixed]] += coords[~self.mixed]
        return b

    def coordinates(self, b: Floats) -> Floats:
        """Return the coordinates of some coefficients, which is the inverse of `coefficients`."""
        coords = b[self.columns]
        if self.mixed.any():
            t = self.combinations[self.columns]
            of_mixed = solve_triangular(t[self.mixed], coords[self.mixed])
            coords = coords - t @ of_mixed
            coords[self.mixed] = of_mixed
        return coords

    def functionals(self, rows: Floats | Sparse) -> Floats | Sparse:
        """Return L T: linear functions of the coefficients, as functions of the coordinates."""
        if not sparse.issparse(rows):
            found = rows[:, self.columns]
            found[:, self.mixed] = rows @ self.combinations
            return found
        both = [rows[:, self.columns[~self.mixed]], sparse.csr_array(rows @ self.combinations)]
        return sparse.hstack(both, "csc")[:, np.argsort(np.argsort(self.mixed, kind="stable"))]

    def covariance(self, of_coords: Covariance) -> Covariance:
        """Return the coefficients' covariance, given that of the coordinates."""
        if isinstance(of_coords, ImplicitCovariance):
            return of_coords.embedded(self.covariance, self.columns)
        levels = of_coords.levels
        if levels:
            levels = LevelCovariance(np.append(self.columns, -1)[levels.positions], levels.roots)
        return Covariance(self.coefficients(of_coords.factor), levels)

    def replacing(self, which: Mask, combinations: Floats) -> Reparametrization:
        mixed = self.mixed | which
        merged = np.empty((len(combinations), mixed.sum()))
        merged[:, self.mixed[mixed]] = self.combinations
        merged[:, which[mixed]] = combinations
        return replace(self, mixed=mixed, combinations=merged)

    def keeping(self, which: Mask) -> Reparametrization:
        combinations = self.combinations[:, which[self.mixed]]
        return Reparametrization(self.x.using(self.columns[which]), self.mixed[which], combinations)

    def including(self, columns: Integers) -> Reparametrization:
        """Return this basis with some further columns, none of them mixed."""
        if not len(columns):
            return self
        used = np.sort(np.append(self.columns, columns))
        mixed = np.isin(used, self.columns[self.mixed])
        return Reparametrization(self.x.using(used), mixed, self.combinations)

    def first(self) -> Reparametrization:
        """Return the coordinates of the first predictor, which no later one is mixed into."""
        mixed = self.mixed[: self.first_count]
        combinations = self.combinations[self.x.parts[0], : mixed.sum()]
        return Reparametrization(self.x.only(0), mixed, combinations)
