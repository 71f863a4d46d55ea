"""Find the cells that two large factors separate, before any step is taken.

Give each level of one factor its effect, and each of the other minus its effect. A row whose fit
cannot improve by a fall says that the first is at least the second, and likewise for a rise. The
levels in a strong component of that graph move together, and the cells between two are separated.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.matrix import AbsorbedFactor
from glmkit.execution.base import Sums
from glmkit.families.variance import VarianceFamily
from glmkit.sources.base import Block, Source


@dataclass(frozen=True, eq=False)
class SeparatedCells:
    """The pins of the rows whose levels lie in different components."""

    family: VarianceFamily
    components: list[Floats]  # for each pair, their numbers as coefficients of R that cancel

    def __call__(self, block: Block) -> Floats:
        apart = np.any([block.raw.matvec(b) != 0 for b in self.components], axis=0)
        signs = np.zeros((1, len(block)))
        signs[0, apart] = self.family.separation_sign(block.rows.y[apart])
        return signs


def separated_cells(
    source: Source, family: VarianceFamily, absorbed: AbsorbedFactor, width: int
) -> SeparatedCells | None:
    """Return the rows that some pair of the factors separates, unless that is none or all."""

    def sums(block: Block) -> Sums:
        signs = family.separation_sign(block.rows.y)
        held = (signs >= 0).astype(float), (signs <= 0).astype(float)
        return tuple(table for rows in held for table in block.raw.tables(rows, absorbed))

    if not family.separation_sign(np.array(family.means, float)).any():
        return None
    found, tables, pairs = [], source.sum(sums), absorbed.pairs
    for (f, g), no_fall, no_rise in zip(pairs, tables, tables[len(pairs) :], strict=False):
        first, second = absorbed.crossed[f], absorbed.crossed[g]
        ours, theirs = np.split(_components(no_fall, no_rise), [no_fall.shape[0]])
        cells = (no_fall + no_rise).tocoo()
        if (apart := ours[cells.row] != theirs[cells.col]).all():
            return None
        if apart.any():
            b = np.zeros(width)
            b[first.slots], b[second.slots] = ours, -theirs
            found.append(b)
    return SeparatedCells(family, found) if found else None


def _components(forward: Sparse, backward: Sparse) -> Integers:
    graph = sparse.block_array([[None, forward], [backward.T, None]], format="csr")
    graph.eliminate_zeros()
    return connected_components(graph, connection="strong")[1]
