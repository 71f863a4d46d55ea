"""Gather the signed rows that bound the cone of separation, from blocks wherever they lie."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmkit.arrays import Sparse
from glmkit.errors import InputError
from glmkit.solver.separation.cone import normalized_rows
from glmkit.solver.separation.extreme_rays import edges
from glmkit.solver.separation.limit_signs import keys
from glmkit.sources.base import Block, Source, collect

MOST_VALUES = 10_000_000
_FEW_ROWS, _FEW_COLUMNS = 2048, 5  # in more dimensions, most rows are on the cone's edge


def gathered(source: Source, signed: Callable[[Block], Sparse]) -> Sparse:
    if source.in_memory:
        return sparse.vstack(collect(source, signed), format="csr")
    return source.sum(lambda block: (_Thinned.of(signed(block)),))[0].rows


@dataclass(frozen=True, eq=False)
class _Thinned:
    """Fewer rows with the same cone."""

    rows: Sparse

    @classmethod
    def of(cls, a: Sparse) -> _Thinned:
        a = sparse.csr_array(a)
        a = a[np.diff(a.indptr) > 0]
        a = a[np.sort(np.unique(keys(normalized_rows(a)), return_index=True)[1])]
        if a.shape[0] > _FEW_ROWS and len(np.unique(a.indices)) <= _FEW_COLUMNS:
            a = edges(a)
        if a.nnz > MOST_VALUES:
            raise InputError(
                f"The outcomes seem to be separated in over {a.shape[0]:,} distinct rows, which "
                "are too many to gather from data that are not in memory. Look for a predictor "
                'that gives the response away, or fit with penalty="firth".'
            )
        return cls(a)

    def __add__(self, other: _Thinned) -> _Thinned:
        return _Thinned.of(sparse.vstack([self.rows, other.rows], format="csr"))
