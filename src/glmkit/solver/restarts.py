"""Further starting points, for likelihoods that are not concave and so may have several peaks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature, Derivatives, Likelihood
from glmkit.solver.objective import Loss, eta_of
from glmkit.solver.start import least_squares, typical
from glmkit.sources.base import Block, collect

FEW_ROWS = 500  # up to here several more climbs cost little, and several peaks are likeliest
_ROWS, _COLUMNS, _SUBSETS, _KEPT = 2000, 40, 300, 3  # for fits through a few rows
_TILTED = 6  # columns of a mixture's weights


def restarts(loss: Loss, starts: list[Floats], b: Floats | None) -> Iterator[Floats]:
    """Yield points from which to look for a higher peak than that at `b`, if one was found."""
    family, few = loss.family, len(loss.source) <= FEW_ROWS
    if family.mixture and few:
        yield from _tilted(loss, starts[0])
    if (
        family.variance_function
        and not family.canonical
        and (b is None or _has_convex_rows(loss, b))
    ):
        yield least_squares(loss, _Linearised(family, typical(loss.source, family).mean))
        if few:
            yield from _likeliest_elemental_fits(loss)


def resistant_fits(loss: Loss) -> list[Floats]:
    """Return the exact fits to a few rows that have the least median residual (Rousseeuw, 1984)."""
    if not (found := _elemental_fits(loss)):
        return []
    residuals = np.abs(found.coords @ found.x.T - found.target)
    rank = sum(found.x.shape) // 2  # the median among the rows that are not fitted exactly
    spread = np.partition(residuals, rank)[:, rank]
    return list(found.coords[np.argsort(spread, kind="stable")[:_KEPT]])


def _has_convex_rows(loss: Loss, b: Floats) -> bool:
    family, raw_coefficients = loss.family, loss.basis.x.raw_coefficients(b)

    def count(block: Block) -> tuple[int]:
        _, weight = family.derivatives(
            block.rows.y, eta_of(family, block, raw_coefficients), Curvature.OBSERVED
        )
        return (int(np.count_nonzero(weight < 0)),)

    return bool(loss.source.sum(count)[0])


@dataclass(frozen=True)
class _Linearised(Likelihood):
    """The likelihood's quadratic approximation about mu = y, which gives the textbook start."""

    family: Family
    mean: float

    def loss(self, y: Floats, eta: Floats) -> Floats:
        return np.zeros_like(y)

    def derivatives(self, y: Floats, eta: Floats, curvature: Curvature) -> Derivatives:
        low, high = self.family.means
        inside = (low < y) & (y < high) & np.isfinite(self.family.link(y))
        mu = np.where(inside, y, 0.8 * np.clip(y, low, high) + 0.2 * self.mean)
        target = self.family.link(mu)[None]
        _, weight = self.family.derivatives(y, target, Curvature.EXPECTED)
        return weight[0] * (target - eta), weight


class _Elemental(NamedTuple):
    coords: Floats  # (fits, columns)
    x: Floats  # (rows, columns)
    target: Floats  # the link of y, less the offset


def _elemental_fits(loss: Loss) -> _Elemental | None:
    """Return fits of one predictor, each exact in as many random rows as there are columns."""
    basis, link, step = loss.basis, loss.family.link, 1 + len(loss.source) // _ROWS
    if not 0 < len(basis) <= _COLUMNS:
        return None
    (to_basis,) = basis.x.raw_coefficients(basis.coefficients(np.eye(len(basis))))

    def rows(block: Block) -> Floats:
        target = link(block.rows.y) - block.rows.plus_offsets(np.zeros((1, len(block))))[0]
        every = (block.start + np.arange(len(block))) % step == 0
        return np.column_stack(
            [block.raw.sparse(every)[:, : len(to_basis)] @ to_basis, target[every]]
        )

    table = np.vstack(collect(loss.source, rows))
    table = np.unique(table[np.isfinite(table).all(axis=1)], axis=0)  # so that order cannot matter
    x, target = table[:, :-1], table[:, -1]
    if len(x) <= len(basis):
        return None
    subsets = np.random.default_rng(0).random((_SUBSETS, len(x))).argsort()[:, : len(basis)]
    fits = (np.linalg.pinv(x[subsets], rcond=1e-10) @ target[subsets, None])[..., 0]
    return _Elemental(fits, x, target)


def _likeliest_elemental_fits(loss: Loss) -> list[Floats]:
    if not (found := _elemental_fits(loss)):
        return []
    fits, family = np.unique(found.coords, axis=0), loss.family
    (raw_coefficients,) = loss.basis.x.raw_coefficients(loss.basis.coefficients(fits.T))

    def losses(block: Block) -> tuple[Floats]:
        eta = block.rows.plus_offsets(
            block.raw.products(slice(0, len(block)), [raw_coefficients])[0].T[None]
        )
        y = np.broadcast_to(block.rows.y, eta.shape[1:])
        return (block.weighted(family.loss(y.ravel(), eta.reshape(1, -1)).reshape(y.shape)).sum(1),)

    return list(fits[np.argsort(loss.source.sum(losses)[0], kind="stable")[:_KEPT]])


def _tilted(loss: Loss, start: Floats) -> Iterator[Floats]:
    """Yield starts that put a mixture's second component at either end of each of its columns."""
    x, b = loss.basis.x, loss.basis.coefficients(start)
    part, weights = x.parts[1], x.only(1)
    columns = weights.used[int(x.has_intercept(1)) :][:_TILTED]
    coding = weights.codings[0][:, columns]
    values = np.vstack(
        collect(
            loss.source, lambda block: (block.raw.sparse()[:, : coding.shape[0]] @ coding).toarray()
        )
    )
    for column, value in zip(columns, values.T, strict=True):
        for slope in np.array([3, -3]) / (value.std() or 1):
            tilted = b.copy()
            tilted[part.start + column] += slope
            tilted[part.start] -= x.has_intercept(1) * (slope * value.mean() + 3)
            yield loss.basis.coordinates(tilted)
