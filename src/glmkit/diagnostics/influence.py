"""Case-deletion diagnostics, by a single Newton step from the fit.

With a row's score s, information W and predictors' covariance V, the step is I^-1 X' u, where
u = (1 - W V)^-1 s. For one predictor that gives the textbook formulas. Under a ridge penalty,
I includes it. With random effects, the step moves them too and the variances are held.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.compiled import Compiled
from glmkit.design.matrix import Dense, Matrix, RawMatrix
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.hat_matrix import MixedHat
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.prediction import separated
from glmkit.solver.predictor_covariance import PredictorCovariance
from glmkit.sources.memory import is_large
from glmkit.threads import in_order

INFLUENTIAL = 0.5  # Cook's distance
_RUN_VALUES = 1 << 20


class Deletion:
    """What leaving out each row would change. A row with a frequency loses one copy."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        estimate: Estimate,
        raw: RawMatrix,
        fitted: Fitted,
        perfect: Mask | None = None,
        covariance: PredictorCovariance | MixedHat | None = None,
        survey_weights: Floats | None = None,
    ) -> None:
        """Take the steps. The `perfect` rows are separated, and so have no figures.

        A mixed fit needs its hat matrix as the `covariance`.
        """
        estimate.require_inference("leverages, influence or residuals that rest on those")
        self._estimate, self._raw, self._fitted = estimate, raw, fitted
        self._weights = np.ones(len(fitted)) if survey_weights is None else survey_weights
        self._covariance = covariance or estimate.predictor_covariance()
        batches = runs(len(fitted), _RUN_VALUES // (32 * len(fitted.eta) ** 2))
        sums = np.concatenate([*in_order(self._leave_out, batches)], axis=-1)
        if perfect is not None:
            sums[:, perfect] = np.nan
        self.leverage, self._of_mean, self._distance, self._moved, *step = sums
        self._step = np.array(step)

    @classmethod
    def of(
        cls, estimate: Estimate, part: Part, hat: MixedHat | None, fitted: Fitted | None = None
    ) -> Deletion:
        fitted = fitted or Fitted.of(estimate, part)
        return cls(
            estimate, part.raw, fitted, separated(estimate, part), hat, part.rows.survey_weight
        )

    @property
    def cooks_distance(self) -> Floats:
        return self._distance / (max(self._estimate.df_model, 1) * self._estimate.design_effect)

    @property
    def dffits(self) -> Floats:
        """The change in the row's own first predictor, in standard errors."""
        return self._moved / self._scale_ratio

    def dfbetas(self) -> Floats:
        """Return each coefficient's change in standard errors, with shape (rows, coefficients)."""
        estimate, hat = self._estimate, self._covariance
        visible = estimate.predictors.visible
        factor = hat.factor if isinstance(hat, MixedHat) else estimate.covariance.root_for(visible)
        root = estimate.predictors.to_original(factor)[estimate.predictors.shown]
        root = root / np.linalg.norm(root, axis=1)[:, None]
        root[estimate.limits != 0] = np.nan
        out = np.empty((len(self._fitted), len(root)))
        for run, whitened in self._loadings(factor):
            out[run] = np.einsum("kn,knr->nr", self._step[:, run], whitened) @ root.T
        return np.divide(out, self._scale_ratio[:, None], out=out)

    def residual_scale(self) -> Floats:
        """Return the standard deviation of each deviance residual."""
        return np.sqrt(self._fitted.phi * self._rest)

    def studentized(self) -> Floats:
        fitted = self._fitted
        squared = self._deviances + self.leverage * fitted.pearson**2 / self._rest
        return np.sign(fitted.error) * np.sqrt(squared / fitted.phi) / self._scale_ratio

    @cached_property
    def _rest(self) -> Floats:
        """One less the leverage, or NaN for a row that the model must fit exactly."""
        return np.where(self._of_mean > 1 - 1e-10, np.nan, 1 - self._of_mean)

    @cached_property
    def _deviances(self) -> Floats:
        fitted = self._fitted
        return 2 * fitted.weight * np.abs(fitted.family.excess_loss(fitted.y, fitted.eta))

    @cached_property
    def _scale_ratio(self) -> Floats:
        """The root of the dispersion without the row, over that with it."""
        estimate = self._estimate
        if not estimate.family.free_dispersion:
            return np.ones(len(self._fitted))
        # The effects' squares count too, in the sum from which a mixed fit has its dispersion.
        total = estimate.dispersion * estimate.df_resid if estimate.random else estimate.deviance
        left = np.maximum(total - self._weights * self._deviances / self._rest, 0)
        return np.sqrt(left / ((estimate.df_resid - 1) or np.nan) / estimate.dispersion)

    def _loadings(self, factor: Floats) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of rows, each with its predictors' moves along the columns of the factor."""
        if isinstance(self._covariance, MixedHat):
            yield from self._covariance.loadings(self._raw)
            return
        raw_coefficients = self._estimate.predictors.raw_coefficients(factor)
        for run in runs(len(self._raw), _RUN_VALUES // max(len(self._step) * len(factor), 1)):
            matrix = self._matrix(run)
            yield run, matrix.products(slice(0, len(matrix)), raw_coefficients)

    def _matrix(self, run: slice) -> Matrix:
        if self._raw.compiled or is_large(len(self._raw), self._raw.width, 1):
            return Compiled(self._raw, run.start, run.stop)
        return Dense(self._raw.take(run).dense())

    @np.errstate(all="ignore")
    def _leave_out(self, run: slice) -> Floats:
        s, w = (x * self._weights[run] for x in self._fitted.take(run).derivatives())
        if isinstance(self._covariance, MixedHat):
            of_coefficients, of_effects = self._covariance.covariances(self._raw.take(run))
            v = of_coefficients + of_effects
        else:
            v = of_coefficients = self._covariance(self._matrix(run))
        wv = np.einsum("jln,lkn->njk", w, v)
        rest = np.eye(len(s)) - wv
        if len(s) == 1:
            u = s / np.where(rest[:, 0, 0] > 1e-10, rest[:, 0, 0], np.nan)
        else:
            singular = ~(np.abs(np.linalg.det(rest)) > 1e-10)  # some coefficient rests on this row
            rest[singular] = np.eye(len(s))
            u = np.where(singular, np.nan, np.linalg.solve(rest, s.T[..., None])[..., 0].T)
        moved = np.einsum("jkn,kn->jn", v, u)
        leverage, distance = (
            np.einsum("nkk->n", wv),
            np.einsum("jn,jkn,kn->n", u, of_coefficients, u),
        )
        dffits = np.where(v[0, 0] == 0, 0.0, moved[0] / np.sqrt(v[0, 0]))
        return np.array([leverage, wv[:, 0, 0], distance, dffits, *u])
