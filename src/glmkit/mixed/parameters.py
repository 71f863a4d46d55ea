"""The parameters theta of the random effects' covariances.

Each block of correlated effects has Lambda = T L, where theta fills the lower triangle of L. Signs
are free, so a variance of 0 or a correlation of 1 is an ordinary stationary point. The axes T are
scaled so that an entry of 1 is an effect as large as the error of a typical level's estimate.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Mask, slices
from glmkit.mixed.layout import Layout

NEGLIGIBLE = 1e-3  # an entry of L this small changes the likelihood by about its fourth power


class CovarianceBlock(NamedTuple):
    group: int
    columns: slice
    axes: Floats  # T
    rows: Integers  # of each of its parameters in L
    cols: Integers


@dataclass(frozen=True, eq=False)
class Parameters:
    layout: Layout
    blocks: tuple[CovarianceBlock, ...]

    @classmethod
    def suiting(cls, layout: Layout, gram: Floats) -> Parameters:
        """Return parameters whose axes whiten the average level's part of this Z'WZ."""
        blocks = []
        for g, (group, table) in enumerate(zip(layout.groups, layout.by_pair(gram), strict=False)):
            for columns in group.blocks:
                values, vectors = np.linalg.eigh(table[columns, columns].mean(axis=-1))
                informed = values > max(1e-13 * values.max(), 1e-40)  # not so if all is separated
                axes = vectors / np.sqrt(np.where(informed, values, np.inf))
                blocks.append(CovarianceBlock(g, columns, axes, *np.tril_indices(len(axes))))
        return cls(layout, tuple(blocks))

    def __len__(self) -> int:
        return self._parts[-1].stop

    @cached_property
    def on_diagonal(self) -> Mask:
        return np.concatenate([block.rows == block.cols for block in self.blocks])

    @cached_property
    def informed(self) -> Mask:
        """Which parameters lie on axes that the rows have information about."""
        return np.concatenate([np.abs(b.axes).sum(axis=0)[b.rows] > 0 for b in self.blocks])

    def informed_by(self, gram: Floats) -> Parameters:
        """Return the parameters with zero axes for the blocks that this Z'WZ says nothing of."""
        pairs = zip(self.blocks, Parameters.suiting(self.layout, gram).blocks, strict=True)
        return replace(self, blocks=tuple(old if new.axes.any() else new for old, new in pairs))

    def identity(self) -> Floats:
        """Return the theta at which each L is the identity, on the axes that have information."""
        return (self.on_diagonal & self.informed).astype(float)

    def triangles(self, theta: Floats) -> list[Floats]:
        """Return each block's L."""
        found = [np.zeros(block.axes.shape) for block in self.blocks]
        for block, part, lower in zip(self.blocks, self._parts, found, strict=True):
            lower[block.rows, block.cols] = theta[part]
        return found

    def roots(self, theta: Floats) -> list[Floats]:
        """Return each group's Lambda, with any leading axes that theta has."""
        return [
            (theta @ x.reshape(len(x), -1)).reshape(theta.shape[:-1] + x.shape[1:])
            for x in self.slopes
        ]

    @cached_property
    def slopes(self) -> list[Floats]:
        """The derivative of each group's Lambda in each parameter, (parameters, m, m)."""
        found = [np.zeros((len(self), *[len(group.columns)] * 2)) for group in self.layout.groups]
        for block, part in zip(self.blocks, self._parts, strict=True):
            of_block = found[block.group][part, block.columns, block.columns]
            of_block[np.arange(len(block.rows)), :, block.cols] = block.axes.T[block.rows]
        return found

    def applied(self, effects: Floats, transposed: bool = False) -> Floats:
        """Return the derivative of Lambda u, or of Lambda's, in each parameter."""
        out = np.empty((len(self), len(effects)))
        parts = zip(
            self.slopes, self.layout.by_group(effects), self.layout.by_group(out), strict=True
        )
        for slope, x, y in parts:
            (np.multiply if len(x) == 1 else np.matmul)(slope.mT if transposed else slope, x, out=y)
        return out

    def score(self, of_roots: list[Floats]) -> Floats:
        """Return the score in theta, given that in each Lambda."""
        pairs = zip(self.slopes, of_roots, strict=True)
        return np.sum([slope.reshape(len(self), -1) @ x.ravel() for slope, x in pairs], axis=0)

    def curvature(self, theta: Floats, of_roots: list[Floats]) -> Floats:
        """Return the positive part of the information that comes from Sigma = Lambda Lambda'.

        Near the boundary it is all the information that there is.
        """
        out = np.zeros((len(self), len(self)))
        for block, part, lower in zip(self.blocks, self._parts, self.triangles(theta), strict=True):
            score = block.axes.T @ of_roots[block.group][block.columns, block.columns]
            if len(lower) == 1:
                slope = np.maximum(-score * lower, 0) / (lower**2 + 1e-300)
            else:
                slope = -score @ np.linalg.pinv(lower, 1e-9)
                values, vectors = np.linalg.eigh((slope + slope.T) / 2)
                slope = vectors * np.maximum(values, 0) @ vectors.T
            out[part, part] = slope[block.rows][:, block.rows] * (block.cols[:, None] == block.cols)
        return out + np.diag(1e-8 / self.scales(theta) ** 2)

    def scales(self, theta: Floats) -> Floats:
        """Return what counts as a large change in each parameter."""
        return np.maximum(np.sqrt(self._same_column @ theta**2), 1)

    def at_zero(self, theta: Floats) -> Mask:
        """Tell which parameters lie in a column of zeros, and so on the boundary."""
        return self._same_column @ theta**2 == 0

    def diagonalised(self, theta: Floats) -> tuple[Parameters, Floats]:
        """Return the same covariances on their principal axes, with the negligible ones at 0."""
        blocks, found = [], []
        for block, lower in zip(self.blocks, self.triangles(theta), strict=True):
            rotation, sizes, _ = np.linalg.svd(lower)
            blocks.append(block._replace(axes=block.axes @ rotation))
            found.append(np.diag(np.where(sizes < NEGLIGIBLE, 0, sizes))[block.rows, block.cols])
        return replace(self, blocks=tuple(blocks)), np.concatenate(found)

    @cached_property
    def _parts(self) -> list[slice]:
        return slices(len(block.rows) for block in self.blocks)

    @cached_property
    def _same_column(self) -> Mask:
        columns = np.concatenate(
            [b.cols + at.start for b, at in zip(self.blocks, self._parts, strict=True)]
        )
        return columns[:, None] == columns
