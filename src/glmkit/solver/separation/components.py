"""Find the cells that two large factors separate, before any step is taken.

Give each level of one factor its effect, and each of the other minus its effect. A row whose fit
cannot improve by a fall says that the first is at least the second, and likewise for a rise. The
levels in a strong component of that graph move together, and the cells between two are separated.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from glmkit.arrays import Floats
from glmkit.design.matrix import AbsorbedFactor
from glmkit.execution.base import Sums
from glmkit.families.base import Family
from glmkit.linalg.crossed_rank import bipartite
from glmkit.sources.base import Block, Source


@dataclass(frozen=True, eq=False)
class SeparatedCells:
    """The pins of the rows whose levels lie in different components."""

    family: Family
    components: list[Floats]  # for each pair, their numbers as coefficients of R that cancel

    def __call__(self, block: Block) -> Floats:
        apart = np.any([block.raw.matvec(b) != 0 for b in self.components], axis=0)
        signs = np.zeros((1, len(block)))
        signs[0, apart] = self.family.separation_sign(block.rows.y[apart])
        return signs


def separated_cells(
    source: Source, family: Family, absorbed: AbsorbedFactor, width: int
) -> SeparatedCells | None:
    """Return the rows that some pair of the factors separates, unless that is none or all."""

    def sums(block: Block) -> Sums:
        signs = family.separation_sign(block.rows.y)
        held = (signs >= 0).astype(float), (signs <= 0).astype(float)
        return tuple(table for rows in held for table in block.raw.tables(rows, absorbed))

    if not any(np.isfinite(end) and family.separation_sign(np.array(end)) for end in family.means):
        return None
    found, tables, pairs = [], source.sum(sums), absorbed.pairs
    for (f, g), no_fall, no_rise in zip(pairs, tables, tables[len(pairs) :], strict=False):
        graph = bipartite(no_fall, no_rise)
        _, component = connected_components(graph, connection="strong")
        if (apart := component.repeat(np.diff(graph.indptr)) != component[graph.indices]).all():
            return None
        if apart.any():
            ours, theirs = np.split(component, [no_fall.shape[0]])
            b = np.zeros(width)
            b[absorbed.crossed[f].slots], b[absorbed.crossed[g].slots] = ours, -theirs
            found.append(b)
    return SeparatedCells(family, found) if found else None
