"""The parametric bootstrap, which shows what the checks look like when the model is right.

Replicates lie end to end along the rows of one `Fitted`.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.diagnostics.fitted import Fitted
from glmkit.diagnostics.fitted_rows import FittedRows, matrix
from glmkit.diagnostics.replicated_scores import gram
from glmkit.diagnostics.score_statistic import solve_absolute
from glmkit.errors import ConvergenceError
from glmkit.model.fitting import maximise
from glmkit.solver.penalty import NO_PENALTY
from glmkit.sources.memory import Memory

MANY = 100  # replicates enough to set a p-value, and not only to show a bias
# Twice the log-likelihood left to gain. The tests allow for the scores, so this need not be small.
_SETTLED = 0.01
_LONGEST = 4.0  # standard errors in a step
_PHI_STEPS = 40
_STEP = 1e-3  # of a difference in log phi


class _Ridge(NamedTuple):
    """A fit's penalty |at_fit + root coords|^2 / 2, which has no terms if there is none."""

    root: Floats
    at_fit: Floats
    phi: float  # which divides it, as it does the loss
    smooth: Mask  # the terms that belong to smooths

    @classmethod
    def of(cls, cases: FittedRows) -> _Ridge:
        ridge, b = cases.estimate.ridge, cases.estimate.solution.coefficients
        roots = np.zeros(len(b)) if ridge is None else np.sqrt(ridge)
        root = roots[:, None] * cases.covariance.written_out().factor
        smoothing, used = cases.estimate.solution.penalty.smoothing, roots > 0
        smooth = np.zeros(len(b), bool) if smoothing is None else smoothing > 0
        return cls(root[used], (roots * b)[used], float(cases.fitted.phi[0]), smooth[used])

    def drawn(self, count: int, rng: np.random.Generator) -> Floats:
        """Return `at_fit` for each replicate.

        A fitted curve is smoother than the true one, so its replicates would lack the bias that
        smoothing leaves. Drawing a smooth's terms from their prior gives them that bias.
        """
        at_fit = np.tile(self.at_fit, (count, 1))
        at_fit[:, self.smooth] = rng.normal(0, np.sqrt(self.phi), (count, self.smooth.sum()))
        return at_fit


def many(cases: FittedRows, count: int, rng: np.random.Generator) -> Fitted:
    """Return replicates refitted together by Newton's method, in whitened coordinates."""
    n, raw = len(cases), matrix(cases.raw, slice(None))
    x = np.array([raw @ root for root in cases.roots()])  # (K, rows, rank)
    drawn = Fitted.joined([cases.fitted] * count).drawn(rng)
    eta = drawn.eta.reshape(len(x), count, n).copy()
    loss, ridge = np.full(count, np.inf), _Ridge.of(cases)
    coords, step = np.zeros((2, count, x.shape[2]))
    active, at_fit = np.arange(count), ridge.drawn(count, rng)
    for _ in range(25):
        trial = eta[:, active] + step[active] @ x.transpose(0, 2, 1)
        sample = replace(_some(drawn, active, n), eta=trial.reshape(len(x), -1))
        new_loss = (sample.weight * sample.family.loss(sample.y, sample.eta)).reshape(-1, n).sum(1)
        residuals = at_fit[active] + (coords[active] + step[active]) @ ridge.root.T
        new_loss += (residuals**2).sum(axis=1) / 2
        better = new_loss <= loss[active]
        step[active[~better]] /= 4
        moved = active[better]
        eta[:, moved], loss[moved] = trial[:, better], new_loss[better]
        coords[moved] += step[moved]
        improved = _some(sample, np.flatnonzero(better), n)
        step[moved], gain = _newton(improved, x, ridge, residuals[better])
        active = np.setdiff1d(active, moved[~(gain > _SETTLED)])
        if not len(active):
            break
    return _with_ml_phi(replace(drawn, eta=eta.reshape(len(x), -1)), n)


def few(cases: FittedRows, count: int, rng: np.random.Generator) -> list[Fitted]:
    """Return replicates refitted one at a time by the solver, for data too large for `many`."""
    estimate, fitted, found = cases.estimate, cases.fitted, []
    family, predictors = estimate.family.with_fixed_constant(), estimate.predictors
    part = cases.part.take(cases.positions)
    penalty = estimate.solution.penalty if estimate.shrunk else NO_PENALTY
    for _ in range(count):
        drawn = fitted.drawn(rng)
        part = replace(part, rows=replace(part.rows, y=drawn.y, frequency=None))
        with suppress(ConvergenceError):
            source = Memory(part.raw, part.rows, len(predictors.roles))
            solution = maximise(family, predictors, source, penalty=penalty)[1]
            eta = Fitted.of(replace(estimate, solution=solution), part).eta
            refit = replace(drawn, eta=np.where(np.isnan(eta).any(axis=0), drawn.eta, eta))
            found.append(_with_ml_phi(refit, len(cases)))
    return found


def has_phi(fitted: Fitted) -> bool:
    """Tell whether there is one estimated dispersion that is not among the coefficients."""
    family = fitted.family
    return not family.quasi and (family.free_dispersion or family.has_excess)


def estimates_variance(fitted: Fitted) -> bool:
    """Tell whether the fit estimates how far responses spread, so that the mean does not fix it."""
    family = fitted.family
    return family.quasi or has_phi(fitted) or family.scale_direction(fitted.eta) is not None


def _with_ml_phi(fitted: Fitted, n: int) -> Fitted:
    """Return the replicates, of n rows each, with phi at each one's maximum likelihood."""
    if not has_phi(fitted):
        return fitted
    phi, active = fitted.phi.reshape(-1, n).copy(), np.arange(len(fitted) // n)
    for _ in range(_PHI_STEPS):
        sample = replace(_some(fitted, active, n), phi=phi[active].ravel())
        factor, unsettled = _phi_step(sample.each(_around).reshape(3, -1, n).sum(axis=-1))
        phi[active] *= factor[:, None]
        if not len(active := active[unsettled]):
            break
    return replace(fitted, phi=phi.ravel())


def _phi_step(logs: Floats) -> tuple[Floats, Mask]:
    """Return what to multiply phi by, and whether that gains much, from the sums of `_around`."""
    below, here, above = logs
    score, curvature = (above - below) / (2 * _STEP), (2 * here - above - below) / _STEP**2
    # Exact for a normal distribution, where a plain Newton step would crawl down or leap up.
    ratio = np.clip(score / np.abs(curvature), -20, 0.7)
    return np.nan_to_num(1 / (1 - ratio), nan=1.0), np.abs(score * ratio) > 100 * _SETTLED


def phi_score(fitted: Fitted) -> Floats:
    """Return each row's score for log phi."""
    return (_stretched(fitted, _STEP) - _stretched(fitted, -_STEP)) / (2 * _STEP)


def _around(fitted: Fitted) -> Floats:
    """Return the log density just below phi, at it and just above it."""
    logs = np.array([_stretched(fitted, t) for t in (-_STEP, 0, _STEP)])
    return np.where(np.isfinite(logs).all(axis=0), logs, 0)


def _stretched(fitted: Fitted, log_factor: float) -> Floats:
    return replace(fitted, phi=fitted.phi * np.exp(log_factor)).distribution.logpdf(fitted.counted)


def _newton(sample: Fitted, x: Floats, ridge: _Ridge, residuals: Floats) -> tuple[Floats, Floats]:
    """Return each replicate's Newton step, and twice the gain that it promises."""
    k, n, _ = x.shape
    s, w = (np.nan_to_num(a, posinf=0, neginf=0) for a in sample.derivatives())
    score = (s.reshape(k, -1, n) @ x).sum(axis=0) - residuals @ ridge.root / ridge.phi
    hessian = gram(x.mT, w.reshape(k, k, -1, n), x.mT) + ridge.root.T @ ridge.root / ridge.phi
    step = solve_absolute(hessian, score, np.full(1, 1e-6))
    longest = np.abs(step).max(axis=1, initial=_LONGEST, keepdims=True)
    return step * _LONGEST / longest, (step * score).sum(axis=1)


def _some(fitted: Fitted, replicates: Integers, n: int) -> Fitted:
    """Return the replicates with these increasing numbers, of n rows each."""
    if len(replicates) * n == len(fitted):
        return fitted
    return fitted.take((replicates[:, None] * n + np.arange(n)).ravel())
