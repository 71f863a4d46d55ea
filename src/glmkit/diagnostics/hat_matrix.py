"""The hat matrix of a mixed model, which fits the coefficients and the effects together.

With the variances held, a row's predictors have the covariance x~'V x~ + z'Cz, where x~ is x plus
what the row's effects do as the coefficients move. As for any leverage, W is the expected one.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from glmkit.arrays import Floats, runs
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import RawMatrix
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.runs import summed
from glmkit.execution.base import Sums
from glmkit.mixed.layout import Layout
from glmkit.mixed.products import RandomMatrix
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame

_RUN_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class MixedHat:
    layout: Layout
    factor: Floats  # of V, with shape (coefficients, r)
    raw_factors: list[Floats]  # the same as coefficients of R, for each predictor
    sensitivity: Floats  # (r, effects): how the modes move along each column of the factor
    conditional_covariance: Floats  # the table of C

    @classmethod
    def of(cls, estimate: Estimate, model_frame: ModelFrame) -> MixedHat | None:
        """Return the hat matrix after one pass, or None with no random effects or a lasso."""
        if not ((random := estimate.random) and estimate.covariance.available):
            return None
        layout, factor = random.layout, estimate.covariance.written_out().factor
        # The fit's own errors give well-scaled directions, in which V is found again.
        raw_factors = estimate.predictors.raw_coefficients(factor)
        rank = factor.shape[1]
        sums = summed(estimate, model_frame.parts, partial(_information, layout, raw_factors))
        fixed, cross, gram = sums or (np.eye(rank), np.zeros((rank, layout.size)), random.gram)
        if estimate.ridge is not None:
            fixed = fixed + factor.T * estimate.ridge @ factor / estimate.scale
        expected = replace(random, gram=gram)
        system = expected.system
        sensitivity = -system.effects(system.solve(system.spherical(cross)))
        values, vectors = np.linalg.eigh(fixed + cross @ sensitivity.T)
        root = vectors[:, values > 1e-10] / np.sqrt(values[values > 1e-10])
        return cls(
            layout,
            factor @ root,
            [each @ root for each in raw_factors],
            root.T @ sensitivity,
            expected.conditional_covariance,
        )

    def loadings(self, raw: RawMatrix) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of rows, each with its x~ times the factor, of shape (K, rows, r)."""
        for run, x, z in _products(self.layout, self.raw_factors, raw):
            for j, effects in enumerate(self.sensitivity):
                x[..., j] += z.matvec(effects, len(x))
            yield run, x

    def covariances(self, raw: RawMatrix) -> tuple[Floats, Floats]:
        """Return x~'V x~ and z'Cz, each of shape (K, K, rows)."""
        assert raw.groups is not None
        fixed = [np.einsum("jnr,knr->jkn", x, x) for _, x in self.loadings(raw)]
        z = RandomMatrix(self.layout, self.layout.located(raw.groups))
        within = z.variances(self.conditional_covariance, len(self.raw_factors))
        return np.concatenate(fixed, axis=-1), within


def _information(layout: Layout, raw_factors: list[Floats], cases: FittedRows) -> Sums:
    """Return X'WX, X'WZ and the table of Z'WZ, where X is R times the factors."""
    assert cases.raw.groups is not None
    w, rank = cases.count * np.nan_to_num(cases.fitted.derivatives()[1]), raw_factors[0].shape[1]
    fixed, cross = np.zeros((rank, rank)), np.zeros((rank, layout.size))
    for run, x, z in _products(layout, raw_factors, cases.raw):
        weighted = np.einsum("jkn,knr->rjn", w[..., run], x, order="C")
        fixed += np.tensordot(weighted, x, 2)
        for each, sums in zip(weighted, cross, strict=True):
            z.rmatvec(each, sums)
    return fixed, cross, RandomMatrix(layout, layout.located(cases.raw.groups)).gram(w)


def _products(
    layout: Layout, raw_factors: list[Floats], raw: RawMatrix
) -> Iterator[tuple[slice, Floats, RandomMatrix]]:
    """Yield runs of rows, each with R times the factors and with its Z."""
    assert raw.groups is not None
    matrix = Compiled(raw, 0, len(raw))
    for run in runs(len(raw), _RUN_VALUES // max(len(raw_factors) * raw_factors[0].shape[1], 1)):
        yield run, matrix.products(run, raw_factors), RandomMatrix(layout, raw.groups.take(run))
