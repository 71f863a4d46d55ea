"""The distribution nearest to a base measure, among those with given feature means.

It is p = base exp(multipliers . f) / Z: an exponential family, whose multipliers minimise the
convex function log sum base exp(multipliers . (f - targets)).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from glmkit.arrays import Floats, Mask, unit_scale
from glmkit.errors import ConvergenceError, InputError, counted, shown
from glmkit.expfam.inputs import floats, quiet, require, weights

_ROUNDING = 1e-14  # of a feature's size: how far a target may miss what is possible
_MET = 1e-10  # of its reach: how far a mean may then be from its target
_ITERATIONS = 200


@dataclass(frozen=True, eq=False)
class MaximumEntropy:
    probabilities: Floats
    multipliers: Floats  # infinite where the targets leave some points no probability

    @property
    def entropy(self) -> float:
        return float(special.entr(self.probabilities).sum())


@quiet
def maxent(features: Any, targets: Any, base: Any = None) -> MaximumEntropy:
    """Return the maximum-entropy distribution on some points, with feature means `targets`.

    Args:
        features: A row for each point and a column for each feature, or one feature's values.
        targets: The mean of each feature. For a frame of features, a dict or Series goes by name.
        base: A weight for each point, to which the entropy is relative; equal by default.

    Raises:
        InputError: No distribution on the points has those means.
    """
    f, t, names = _table(features, targets)
    b = weights(base, len(f), "base")
    if not b.any():
        raise InputError("base is zero at every point. Give some of them a positive weight.")
    _check_ranges(f[b > 0], t, names)

    size = np.abs(f[b > 0]).max(axis=0)
    reach = np.abs(f[b > 0] - t).max(axis=0)
    scale = np.where(reach > _ROUNDING * size, unit_scale(reach), 0)  # 0 for a constant feature
    x, rounding = (f - t) * scale, _ROUNDING * size * scale

    def answer(kept: Mask, outward: Floats, flat: Floats) -> tuple[MaximumEntropy | None, bool]:
        p = np.zeros(len(f))
        p[kept], multipliers, settled = _newton(x[kept], np.log(b[kept]), flat)
        if not (kept.any() and (np.abs(p[kept] @ x[kept]) <= _MET + rounding).all()):
            return None, settled
        return MaximumEntropy(p, np.where(outward, outward * np.inf, multipliers * scale)), settled

    kept, outward = _at_extremes(x, b > 0, rounding)
    found, settled = answer(kept, outward, rounding)
    if not settled:  # the targets may lie on a face of what is possible
        inner, direction = _face(x[kept])
        kept[kept] = inner
        limit, settled = answer(kept, np.where(outward, outward, direction), 0 * rounding)
        found = limit or found
    if found:
        return found
    if not settled:
        raise ConvergenceError("The feature means did not settle. Use fewer or smoother features.")
    raise InputError(
        "The targets are infeasible together: each is within its feature's range, but no "
        "distribution on these points has them all. Relax one, or add points."
    )


def _table(features: Any, targets: Any) -> tuple[Floats, Floats, list[str]]:
    labels = list(getattr(features, "columns", []))
    if labels and hasattr(targets, "keys") and set(labels) == set(targets.keys()):
        targets = [targets[label] for label in labels]
    elif labels and hasattr(targets, "keys") and any(isinstance(k, str) for k in targets.keys()):  # noqa: SIM118
        raise InputError(f"targets must name each of the features, {shown(labels)}, and no other.")
    f, t = floats(features, "features"), np.atleast_1d(floats(targets, "targets"))
    f = f[:, None] if f.ndim == 1 else f
    if f.ndim != 2 or not len(f):
        raise InputError(f"features must be a (points x features) array, not of shape {f.shape}.")
    if t.shape != f.shape[1:]:
        raise InputError(
            f"There must be a target for each of {counted(f.shape[1], 'feature')} (the columns of "
            f"features), but targets has shape {t.shape}."
        )
    require(np.isfinite(f), f, "features must be finite", "Correct or remove those points.")
    require(np.isfinite(t), t, "targets must be finite")
    return f, t, [shown(label) for label in labels or range(len(t))]


def _check_ranges(f: Floats, t: Floats, names: list[str]) -> None:
    for name, target, low, high in zip(names, t, f.min(axis=0), f.max(axis=0), strict=True):
        if max(low - target, target - high) > _ROUNDING * max(-low, high):
            raise InputError(
                f"The target for feature {name}, {shown(target)}, is infeasible: its values run "
                f"only from {shown(low)} to {shown(high)}. Choose a mean in that range."
            )


def _at_extremes(x: Floats, kept: Mask, rounding: Floats) -> tuple[Mask, Floats]:
    """Rule out the points that a target at the end of its feature's range excludes."""
    above, below = x[kept].max(axis=0) > 0, x[kept].min(axis=0) < 0
    outward = 1.0 * below - above
    return kept & ((np.abs(x) <= rounding) | (outward == 0)).all(axis=1), outward


def _newton(x: Floats, log_b: Floats, flat: Floats) -> tuple[Floats, Floats, bool]:
    """Bring the means of x as near zero as they go: p, the multipliers, and if that is settled.

    It is not if the multipliers are still running when the means are within `flat` of zero.
    """
    if not len(x):
        return np.empty(0), np.zeros(x.shape[1]), True
    # Features that depend on the others share their multipliers, as the shortest vector does.
    _, spread, axes = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    sound = spread > 1e-13 * np.sqrt(len(x))
    axes = axes[sound].T / spread[sound]
    u, theta, log_p = x @ axes, np.zeros(axes.shape[1]), special.log_softmax(log_b)
    floor, dual = log_p.min(), 0.0
    for _ in range(_ITERATIONS):
        p = np.exp(log_p)
        mean = p @ u
        _, root, v = np.linalg.svd(np.sqrt(p)[:, None] * (u - mean), full_matrices=False)
        step = -v.T @ (v @ mean / np.maximum(root, 1e-15 * root.max(initial=1e-60)) ** 2)
        change = (u - mean) @ step
        # No point may leap far past certainty: the curvature there would be too small to steer by.
        share = np.min((2 - log_p) / change, where=change > 0, initial=1.0)
        while (rise := special.logsumexp(log_p + share * change) + share * mean @ step) > 1e-13:
            share /= 2
        still = (np.abs(change) <= 1e-8 * (1 - log_p)).all()
        if not still and (np.abs(p @ x) <= flat).all():
            break
        theta, log_p = theta + share * step, special.log_softmax(log_p + share * change)
        # For feasible targets, -dual <= the divergence from the base <= -floor. Passing that
        # proves nothing if the multipliers have grown so large that rounding could be the cause.
        if still or (dual := dual + rise) < floor - 1:
            return np.exp(log_p), axes @ theta, bool(still or np.abs(axes @ theta) @ flat < 1e-3)
    return np.exp(log_p), axes @ theta, False


def _face(x: Floats) -> tuple[Mask, Floats]:
    """Return the points that can have probability, and the signs of a direction to the rest."""
    from scipy.optimize import linprog  # slow to import

    n, k = x.shape
    rows = sparse.hstack([sparse.csr_array(x), sparse.eye_array(n)])
    bounds = [(None, None)] * k + [(0, 1)] * n
    found = linprog(np.append(np.zeros(k), -np.ones(n)), rows, np.zeros(n), bounds=bounds)
    if not found.success or (inner := found.x[k:] < 0.5).all():
        return np.ones(n, bool), np.zeros(k)
    direction = found.x[:k]
    return inner, np.sign(direction) * (np.abs(direction) > 1e-9 * np.abs(direction).max())
