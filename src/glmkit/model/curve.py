"""Fit a curve: find the point at which the linear fit in its tangent plane stays where it is.

That fit's equations are then the curve's own. It is an ordinary fit, so it brings any further
predictors, random effects, smooths and bounds with it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.curve import RUN
from glmkit.errors import ConvergenceError, InputError, listed, shown
from glmkit.execution.base import Sums
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky
from glmkit.model.constraints import Bounds
from glmkit.model.curve_start import CurveStart
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import problem_of
from glmkit.model.frame import ModelFrame
from glmkit.model.specification import Specification
from glmkit.model.statistics import with_ml_dispersion
from glmkit.model.tangent import Tangent
from glmkit.solver.curve_rows import CurveRows
from glmkit.solver.problem import Solution
from glmkit.solver.rank import WEAK_PIVOT
from glmkit.solver.reparametrization import Reparametrization
from glmkit.sources.partitioned import EncodedRows
from glmkit.threads import single_blas_thread

# The change in the Jacobian, between a point and the fit at it, that counts as none; and the
# change that does so once it has stopped falling.
_SETTLED, _NOISE = 1e-7, 1e-4
_FITS = 80

# Fits in a plane, or just records a solution that is already known.
Solve = Callable[[Tangent, ModelFrame, Solution | None], Estimate]


def check_curve(spec: Specification, family: Family, penalty: object) -> None:
    """Refuse what has no meaning for a curve."""
    if spec.curve and penalty:
        raise InputError(
            "A penalty would depend on how a curve's parameters are written, and 0 is no neutral "
            "value for them. Leave it out, and use bounds to restrain a parameter."
        )
    if spec.curve and sum(role.formula == "mean" for role in family.predictors) > 1:
        raise InputError(
            f"This {family.name} model has a linear predictor for each of several columns, so a "
            "curve has no one place to go. Use a spline such as bs(x, df=4), and no parameters."
        )


@single_blas_thread()
def fit_curve(
    tangent: Tangent, family: Family, bounds: Bounds, model_frame: ModelFrame, solve: Solve
) -> tuple[Estimate, ModelFrame]:
    """Return the estimate, and the rows on its tangent plane. Any earlier point is the start."""
    curve, search = tangent.curve, CurveStart(tangent, family, model_frame)
    if (start := curve.point(tangent.state)) is None:
        start = np.array(list(curve.starts.values()), float)
    return settled(search, search.best(start, bounds), solve)


def updated_curve(
    before: Estimate, new: ModelFrame, update: Callable[[Estimate, ModelFrame], Estimate]
) -> tuple[Estimate, ModelFrame]:
    """Return an update with its new rows, which follow any curve to the new estimate."""
    if not before.spec.curve:
        return update(before, new), new
    start = Tangent.of(before)
    return settled(
        CurveStart(start, before.family, new),
        start.parameters(before.solution.coefficients),
        lambda tangent, rows, _: update(replace(before, state=tangent.state), rows),
        rescale=False,  # the earlier rows' information is in the old units
    )


@np.errstate(all="ignore")
def settled(
    search: CurveStart, theta: Floats, solve: Solve, rescale: bool = True
) -> tuple[Estimate, ModelFrame]:
    """Fit in one tangent plane after another, from `theta`, until the plane no longer moves."""
    before, curve = search.tangent, search.tangent.curve
    rows = replace(search.rows, columns=search.rows.columns[:0])
    steps, kink, earlier = _Steps(rows), _Kink(1e-6 if search.is_exact else 1.0), np.inf
    many = len(search.sample) < len(search.model_frame)
    quick = many and rescale and search.is_exact and search.family.least_squares
    # With very many rows a pass is costly, and five digits of a standard error are enough.
    tolerance = float(np.clip(1e-11 * len(search.model_frame), _SETTLED, 1e-5))
    for count in range(_FITS):
        jacobian = rows.eta(theta[None])[1][0]
        tangent = before.at(theta, np.abs(jacobian).max(axis=1) if rescale else None)
        model_frame = tangent.frame(search.model_frame, before)
        known = _last_step(tangent, model_frame) if quick and count < 3 else None
        estimate = solve(tangent, model_frame, known)
        _require_identified(estimate, tangent, model_frame)
        target = tangent.parameters(estimate.solution.coefficients)
        if (change := _change(rows, jacobian, target)) <= tolerance or earlier <= change <= _NOISE:
            return estimate, model_frame
        earlier = change
        if not (curve.kinked.any() and estimate.covariance.available):
            theta = steps.after(theta, target)
            continue
        share = kink.share(theta, target, curve.kinked)
        theta = tangent.parameters(_held(estimate, tangent, theta + share * (target - theta)))
        if kink.reached and not estimate.random:
            return _at_kink(estimate, model_frame, _held(estimate, tangent, tangent.point))
    moves = np.abs(target - theta) / (np.abs(theta) + 1e-300)
    loose = [
        name for name, move in zip(curve.names, moves, strict=True) if not move < moves.max() / 10
    ]
    raise ConvergenceError(
        f"The data do not identify {listed(loose)}: the fit of {shown(curve.text)} does not settle "
        f"near {_described(curve.names, theta)}. Fix or bound a parameter, use a simpler curve, or "
        "give other starting values."
    )


def _last_step(tangent: Tangent, model_frame: ModelFrame) -> Solution | None:
    """Return a least-squares solution in one pass, if the plane is near it and well conditioned."""
    theta, scale = tangent.point, tangent.predictors.designs["mean"].scale

    def sums(pair: EncodedRows) -> Sums:
        """Return the Gram matrix of the Jacobian and the residual, and the total size of y."""
        (raw, rows), gram = pair, np.zeros((len(theta) + 1,) * 2)
        w, y = rows.weight(), rows.y
        for run in runs(len(raw), RUN // 2):
            x = np.array([column[run] for column in (*raw.numeric, y)])
            x[-1] -= rows.take(run).plus_offsets(theta[None] @ x[:-1])[0]
            gram += np.vecdot(x[:, None], x if w is None else x * w[run])
        return gram, np.abs(y).sum()

    gram, size = model_frame.encoded.sum(sums)
    information, score = gram[:-1, :-1] * np.outer(scale, scale), gram[-1, :-1] * scale
    if not (factor := Cholesky.of(information)) or factor.least_pivot < WEAK_PIVOT:
        return None
    if (gain := (step := factor.solve(score)) @ score) > 1e-6 * gram[-1, -1]:
        return None
    basis, squares = Reparametrization.plain(tangent.predictors.regressors()), gram[-1, -1] - gain
    found = theta / scale + step, basis.covariance(factor.inverse()), squares / 2, squares
    return Solution(*found, basis.columns, unit=size / len(model_frame) or 1.0, basis=basis)


def _change(rows: CurveRows, jacobian: Floats, theta: Floats) -> float:
    """Return the largest relative change in a column of the Jacobian, on moving to `theta`."""
    (eta,), (moved,) = rows.eta(theta[None])
    size = np.abs(jacobian).max(axis=1)
    change = np.abs(moved - jacobian).max(axis=1)[size > 0] / size[size > 0]
    return float(change.max(initial=0)) if np.isfinite(eta).all() else np.inf


@dataclass(eq=False)
class _Steps:
    """Gauss-Newton steps with Anderson's acceleration, cut short where the curve bends too much."""

    rows: CurveRows
    _trail: list[tuple[Floats, Floats]] = field(default_factory=list)

    def after(self, theta: Floats, target: Floats) -> Floats:
        (eta,), (jacobian,) = self.rows.eta(theta[None])
        self._trail = [*self._trail, (theta, target)][-1 - min(len(theta), 4) :]
        points, targets = map(np.array, zip(*self._trail, strict=True))
        gaps = (targets - points) @ jacobian
        mix = np.linalg.lstsq((gaps[:-1] - gaps[-1]).T, -gaps[-1], rcond=1e-6)[0]
        steps = list(np.outer(0.5 ** np.arange(40), target - theta))
        accelerated = steps[0] + mix @ (targets[:-1] - target)
        # Where the loss is concave, the acceleration points back uphill and the step is too short.
        descends = accelerated @ jacobian @ gaps[-1] > 0
        self._trail = self._trail if descends else self._trail[-1:]
        for step in [accelerated if descends else 4 * steps[0], *steps]:
            (there,), _ = self.rows.eta((theta + step)[None])
            bend, along = np.linalg.norm([there - eta - step @ jacobian, step @ jacobian], axis=1)
            if bend <= along / 2 + 1e-12 * np.linalg.norm(eta):
                break
            self._trail = self._trail[-1:]
        return np.asarray(theta + step)


@dataclass(eq=False)
class _Kink:
    """Bisection towards a maximum at a kink, where the steps from both sides point across it."""

    _share: float
    _last: Floats | None = None
    reached: bool = False

    def share(self, theta: Floats, target: Floats, kinked: Mask) -> float:
        """Return how much of the step to take."""
        step = np.sign(target - theta)[kinked]
        if self._last is not None:
            turned = (step != self._last).any()
            self.reached = bool(turned and self._share <= 1e-5)
            self._share = self._share / 4 if turned else min(1.0, 1.5 * self._share)
        self._last = step
        return self._share


def _held(estimate: Estimate, tangent: Tangent, theta: Floats) -> Floats:
    """Return the best coefficients in the plane, given the kinked parameters' values in `theta`."""
    kinked, b = tangent.curve.kinked, estimate.solution.coefficients
    root = estimate.solution.covariance.written_out().factor
    gap = (theta - tangent.parameters(b))[kinked]
    return np.asarray(b + root @ np.linalg.lstsq(tangent.parameters(root)[kinked], gap)[0])


def _at_kink(estimate: Estimate, model_frame: ModelFrame, b: Floats) -> tuple[Estimate, ModelFrame]:
    solution = replace(estimate.solution, coefficients=b)
    loss, coords = problem_of(estimate, model_frame).at(solution)
    point = loss.at(coords, Curvature.EXPECTED)
    solution = replace(solution, loss=point.loss, pearson=point.pearson)
    return with_ml_dispersion(replace(estimate, solution=solution), model_frame), model_frame


def _require_identified(estimate: Estimate, tangent: Tangent, model_frame: ModelFrame) -> None:
    """Refuse a curve that stays the same as some parameters move, since none then has a value."""
    curve, solution, columns = tangent.curve, estimate.solution, tangent.columns
    aliased, estimable, bounds = solution.aliased, solution.estimable, estimate.spec.bounds
    fixed = [j for j, name in zip(columns, curve.names, strict=True) if _is_fixed(bounds.get(name))]
    if bounds and solution.basis and not estimate.predictors.smooths:
        # A bound that is not a fixed value would only hide the fault.
        problem = problem_of(estimate, model_frame)
        basis, aliased = replace(
            problem, x=problem.x.using(np.setdiff1d(problem.x.used, fixed))
        ).identified()
        estimable = basis.columns
    if aliased and not np.isin(columns, [*estimable, *fixed]).all():
        directions = abs(aliased.directions[columns]).toarray()
        loose = (directions > 1e-6 * directions.max(axis=0)).any(axis=1)
        cause = "others can make up for any change" if loose.sum() > 1 else "a change adds nothing"
    elif solution.separation and (loose := ~np.isfinite(estimate.all_coef[columns])).any():
        cause = "the likelihood keeps rising towards a perfect fit of some rows"
    else:
        return
    raise InputError(
        f"The data cannot identify {listed(np.array(curve.names)[loose].tolist())} in "
        f"{shown(curve.text)}: near {_described(curve.names, tangent.point)}, {cause}. Fix "
        "a parameter at a number, use a simpler curve, or give other starting values."
    )


def _is_fixed(limits: tuple[float | None, float | None] | None) -> bool:
    return limits is not None and limits[0] is not None and limits[0] == limits[1]


def _described(names: list[str], theta: Floats) -> str:
    pairs = [f"{name} = {value:.4g}" for name, value in zip(names, theta, strict=True)]
    return ", ".join(pairs[:8] + ["..."] * (len(pairs) > 8))
