"""A covariance that is never written out, unless something needs all of it at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter, methodcaller
from typing import Any, NoReturn, Protocol

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Mask, Sparse
from glmkit.errors import InputError
from glmkit.linalg.covariance import Covariance, row_norms, scatter, unit_rows

FEW_SOLVES = 32  # which are quicker than writing the covariance out
_MOST_VALUES = 1 << 26  # of the solutions held at once
TOO_LARGE = (
    "This needs the covariance of all the absorbed effects, which are too many for that. Ask for "
    "a few rows or levels at a time, or for robust errors that need no leverages, such as HC1."
)


class RowVariances(Protocol):
    def __call__(self, slots: Integers, bound: bool) -> Floats | None:
        """Return the variance of the sum of each row's effects, or None if that costs too much.

        `slots` has a column for each factor. With `bound`, a lower bound is then given.
        """
        ...


@dataclass(frozen=True, eq=False)
class Deferred:
    """The ways to D, in V = F F' + D. Any of them may be lacking."""

    columns: Mask  # the coefficients that it covers
    write: Callable[[], Covariance] | None  # returns all of V
    widen: Callable[[Sparse], Covariance] | None = None  # agrees with V on some linear functions
    of_rows: RowVariances | None = None  # at a variance of 1
    diagonal: Callable[[], Floats | None] | None = None  # likewise, or None if it finds none
    variance: float = 1.0
    refusal: str = TOO_LARGE


@dataclass(frozen=True, eq=False)
class Written:
    """A way to all of V for when it is at hand."""

    covariance: Covariance

    def __call__(self) -> Covariance:
        return self.covariance


class ImplicitCovariance(Covariance):
    """V = F F' + D, where D covers the levels of large factors, and is found as it is needed."""

    def __init__(self, shared: Floats, rank: int, deferred: Deferred) -> None:
        self._shared, self._rank, self.deferred = shared, rank, deferred

    @property
    def shared(self) -> Floats:
        return self._shared

    def __len__(self) -> int:
        return len(self.shared)

    def __repr__(self) -> str:
        return f"ImplicitCovariance({len(self)} coefficients)"

    @property
    def rank(self) -> int:
        return self._rank

    @cached_property
    def explicit(self) -> Covariance:
        return self.deferred.write() if self.deferred.write else self.refuse()

    def refuse(self) -> NoReturn:
        raise InputError(self.deferred.refusal)

    @property
    def factor(self) -> Floats:
        return self.explicit.factor

    @property
    def levels(self) -> Any:
        return self.explicit.levels

    def of_columns(self, columns: Integers) -> Covariance:
        return self.along(unit_rows(columns, len(self)))

    def along(self, functionals: Floats | Sparse) -> Covariance:
        deferred = self.deferred
        rows = sparse.csr_array(functionals) @ sparse.diags_array(deferred.columns * 1.0)
        rows.eliminate_zeros()
        if not rows.nnz:
            return Covariance(self.shared)
        keys = rows @ np.exp(2j * np.arange(1, len(self) + 1) ** 1.5)  # equal only for equal rows
        distinct = np.unique(keys, return_index=True)[1]
        most = FEW_SOLVES if deferred.write else _MOST_VALUES // len(self)
        if deferred.widen and len(distinct) <= most:
            return deferred.widen(rows[distinct])
        return self.explicit

    def errors_after(self, linear_map: Callable[[Floats], Floats], columns: Integers) -> Floats:
        deferred = self.deferred
        many = np.count_nonzero(deferred.columns[columns]) > FEW_SOLVES
        if not (many and deferred.diagonal) or (diagonal := deferred.diagonal()) is None:
            return super().errors_after(linear_map, columns)
        of_levels = linear_map(np.sqrt(deferred.variance * diagonal))
        return np.hypot(row_norms(linear_map(self.shared)), of_levels)

    def levels_times(self, b: Floats) -> Floats:
        widen = self.deferred.widen or self.refuse()
        root = widen(sparse.csr_array(b.T * self.deferred.columns)).factor
        root = root[:, self.shared.shape[1] :]
        return root @ (root.T @ b)

    def times(self, variance: float) -> Covariance:
        return self._then(methodcaller("times", variance), self.deferred.variance * variance)

    def embedded(self, change: Callable[[Covariance], Covariance], places: Integers) -> Covariance:
        """Return the covariance after a change that moves the coefficients to some `places`."""
        found = self._then(change, self.deferred.variance)
        columns, widen = np.zeros(len(found), bool), found.deferred.widen
        columns[places] = self.deferred.columns
        widen = widen and partial(_composed, widen, itemgetter((slice(None), places)))
        diagonal = self.deferred.diagonal
        diagonal = diagonal and partial(_composed, partial(_placed, places, len(found)), diagonal)
        deferred = replace(found.deferred, columns=columns, widen=widen, diagonal=diagonal)
        return ImplicitCovariance(found.shared, self.rank, deferred)

    def _then(
        self, change: Callable[[Covariance], Covariance], variance: float
    ) -> ImplicitCovariance:
        before = self.deferred
        write = before.write and partial(_composed, change, partial(getattr, self, "explicit"))
        widen = before.widen and partial(_composed, change, before.widen)
        deferred = replace(before, write=write, widen=widen, variance=variance)
        return ImplicitCovariance(change(Covariance(self.shared)).factor, self.rank, deferred)

    def mapped(self, linear_map: Callable[[Floats], Floats]) -> Covariance:
        return self.explicit.mapped(linear_map)

    def factor_of(self, functionals: Floats) -> Floats:
        return self.along(functionals).factor_of(functionals)

    def written_out(self) -> Covariance:
        return self.explicit.written_out()


def _placed(places: Integers, count: int, values: Floats | None) -> Floats | None:
    return None if values is None else scatter(values, places, count)


def _composed(outer: Callable[[Any], Any], inner: Callable[..., Any], *arguments: Any) -> Any:
    return outer(inner(*arguments))
