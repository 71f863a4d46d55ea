"""What the solver knows of the model matrix of each linear predictor."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse, slices
from glmkit.design.matrix import AbsorbedFactor, flagged
from glmkit.linalg.constraints import Constraints


@dataclass(frozen=True, eq=False)
class Regressors:
    """Predictor k has the matrix X_k = R C_k. Their coefficients are strung together in order."""

    codings: tuple[Sparse, ...]  # each C_k. One row means that only R's constant is used
    used: Integers  # the coefficients that are in play; the others are held at zero
    origin: Floats  # what was subtracted from each column, in working units
    intercepts: tuple[bool, ...]  # whether each predictor's first column is one
    absorbed: AbsorbedFactor | None = None
    constraints: Constraints | None = None  # on all the coefficients

    def __len__(self) -> int:
        return len(self.origin)

    @cached_property
    def parts(self) -> list[slice]:
        """The coefficients of each predictor."""
        return slices(coding.shape[1] for coding in self.codings)

    def using(self, used: Integers) -> Regressors:
        return self if used is self.used else replace(self, used=used)

    def with_null_vectors(self, null: Sparse, complete: bool) -> Regressors:
        """Return these with more null vectors of the crossed factors, which speed their solves."""
        absorbed, coding = cast(AbsorbedFactor, self.absorbed), self.codings[0]
        null = coding[flagged(absorbed, coding.shape[0])] @ sparse.csr_array(null)[self.parts[0]]
        null = null if absorbed.null is None else sparse.hstack([absorbed.null, null], "csr")
        return replace(self, absorbed=absorbed._replace(null=null, singular=not complete))

    def has_intercept(self, k: int) -> bool:
        """Whether predictor k has an intercept that is in play."""
        at = self.used.searchsorted(start := self.parts[k].start)
        return bool(self.intercepts[k] and at < len(self.used) and self.used[at] == start)

    def only(self, k: int) -> Regressors:
        """Return the regressors of predictor k alone."""
        part = self.parts[k]
        used = self.used[(part.start <= self.used) & (self.used < part.stop)] - part.start
        return Regressors(
            (self.codings[k],), used, self.origin[part], (self.intercepts[k],), self.absorbed
        )

    def raw_coefficients(self, b: Floats) -> list[Floats]:
        """Return each predictor's coefficients as those of R's leading columns."""
        return [coding @ b[part] for coding, part in zip(self.codings, self.parts, strict=True)]

    def functionals(self, raw: Sparse, contrast: Floats) -> Sparse:
        """Return, for each row of R, the coefficients' linear function that is contrast @ eta.

        The contrast has shape (K,), or (K, rows) if it differs between rows.
        """
        blocks = [
            # A product stores none of the zeros.
            sparse.diags_array(np.broadcast_to(weights, raw.shape[0]) * 1.0)
            @ raw[:, : c.shape[0]]
            @ c
            if np.any(weights)
            else sparse.csr_array((raw.shape[0], c.shape[1]))
            for weights, c in zip(contrast, self.codings, strict=True)
        ]
        return sparse.hstack(blocks, format="csr") if blocks[1:] else sparse.csr_array(blocks[0])
