"""Find variance parameters that the design cannot tell apart."""

from __future__ import annotations

import numpy as np

from glmkit.arrays import Floats
from glmkit.mixed.layout import Layout
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.products import RandomMatrix
from glmkit.sources.base import Block, Source


class Unidentified(Exception):
    """Some groups' variances cannot be told from each other, or from something else."""

    def __init__(self, groups: list[int], beside: str = "") -> None:
        self.groups, self.beside = groups, beside  # which is "rows", "fixed" or nothing


def check_variances(source: Source, layout: Layout, predictors: int, residual: bool) -> None:
    """Refuse parameters whose matrices Z dSigma Z' are dependent; with `residual`, on I too."""

    def sums(block: Block) -> tuple[Floats, float]:
        w = np.eye(predictors)[..., None] * block.rows.frequencies
        return RandomMatrix(layout, block.groups).gram(w), float(w[0, 0].sum())  # type: ignore[arg-type]

    slope_of = [column.slope for group in layout.groups for column in group.columns]
    if slope_of == [-1] and layout.size < len(source):  # a lone intercept, with a repeated level
        return
    gram, rows = source.sum(sums)
    slopes, owners = _covariance_slopes(Parameters.suiting(layout, gram))
    inner = np.zeros((len(owners) + 1, len(owners) + 1))  # the traces of their products
    for (g, h, cells), table in zip(layout.pairs, layout.by_pair(gram), strict=True):
        moments = (table.reshape(-1, cells) @ table.reshape(-1, cells).T).reshape(
            table.shape[:2] * 2
        )
        traces = np.einsum("kae,abed->kbd", slopes[g], moments).reshape(len(owners), -1)
        traces = traces @ slopes[h].reshape(len(owners), -1).T
        inner[:-1, :-1] += traces if g == h else traces + traces.T
        if g == h:
            first = np.array([column.predictor == 0 for column in layout.groups[g].columns])
            inner[-1, :-1] += np.einsum("kab,ab->k", slopes[g], table.sum(axis=-1) * first)
    inner[:-1, -1], inner[-1, -1] = inner[-1, :-1], rows
    inner = inner if residual else inner[:-1, :-1]
    norms = np.sqrt(inner.diagonal()) + 1e-300
    values, vectors = np.linalg.eigh(inner / norms / norms[:, None])
    if values[0] < 1e-11:
        involved = np.abs(vectors[:, 0]) > 1e-4
        groups = sorted({g for g, used in zip(owners, involved, strict=False) if used})
        raise Unidentified(groups, "rows" if residual and involved[-1] else "")


def check_against_fixed(layout: Layout, gram: Floats, explained: Floats) -> None:
    """Refuse a column of Z that X spans, given the diagonal of Z'WX (X'WX)^-1 X'WZ."""
    total = layout.by_group(gram[layout.pattern.diagonal])
    for g, (whole, part) in enumerate(zip(total, layout.by_group(explained), strict=True)):
        if (part.sum(axis=1) > (1 - 1e-9) * whole.sum(axis=1)).any():
            raise Unidentified([g], "fixed")


def _covariance_slopes(parameters: Parameters) -> tuple[list[Floats], list[int]]:
    """Return a basis of each group's possible Sigma, and the group of each of its members."""
    roots = parameters.roots(parameters.on_diagonal.astype(float))
    halves = [slope @ root.T for slope, root in zip(parameters.slopes, roots, strict=True)]
    return [x + x.mT for x in halves], [b.group for b in parameters.blocks for _ in b.rows]
