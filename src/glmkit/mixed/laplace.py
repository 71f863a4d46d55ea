"""The marginal likelihood of any family, by Laplace's approximation or adaptive quadrature.

At the mode u, Laplace's loss is the rows' loss + |u|^2 / 2 + log|H| / 2. The determinant depends
on the mode through W, which gives each row the term c = tr(z'Cz dW) / 2. Since the mode itself
moves, the gradient needs one more solve, for the adjoint a = H^-1 (score of u - Lambda'Z'c).
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from glmkit.arrays import Floats
from glmkit.families.likelihood import Curvature
from glmkit.linalg.cholesky import Cholesky, made_positive
from glmkit.linalg.information import DenseInformation
from glmkit.mixed.convex import Convexified
from glmkit.mixed.hessian import laplace_hessian, louis_hessian
from glmkit.mixed.marginal import Elimination, Marginal, Point, average_information, impossible
from glmkit.mixed.mode import Mode, find_effects
from glmkit.mixed.parameters import Parameters
from glmkit.mixed.quadrature import Integral, integrate
from glmkit.mixed.rows import Direction
from glmkit.mixed.system import System
from glmkit.solver.objective import Evaluation, Loss
from glmkit.solver.problem import NoMaximum

_ACCURATE = 1e-14  # the squared error of each effect, in standard deviations
_WIDEST = 3.0  # an effect's variance given the data, over its prior one; at most 1 if convex
_MOST_FAILURES = 20  # to find a mode, beyond which the search is only creeping along an edge
_STALE = 0.05  # a move, with no units, after which the guide is worked out again
_INEXACT = 0.02  # the mode's error, as a share of the move that led to it
# Rows times coefficients, beyond which a Hessian that is very nearly exact replaces differences.
_SLOW_QUADRATURE, _SLOW_LAPLACE = 200_000, 1_000_000


class _Guide(NamedTuple):
    coords: Floats
    information: Floats
    response: Floats  # (coordinates, effects): the derivative of the mode u in each
    elimination: Elimination


class _Known(NamedTuple):
    coords: Floats
    u: Floats
    value: float


class Latest(NamedTuple):
    """What the last evaluation found on its way."""

    mode: Mode
    covariance: Floats  # the table of C
    adjoint: Floats  # Lambda a
    integral: Integral | None


@dataclass(eq=False)
class LaplaceMarginal(Marginal):
    """The coordinates are those of beta, and then theta."""

    loss: Loss
    parameters: Parameters
    reml: bool = False  # for the first predictor of a normal response
    nodes: int = 1
    known: _Known | None = None  # the best point so far, from which the next mode is predicted
    convexified: bool = False  # whether the determinant has only the positive information
    latest: Latest | None = field(default=None, init=False)
    _guide: _Guide | None = field(default=None, init=False)
    _failures: int = field(default=0, init=False)

    def at(self, coords: Floats, curvature: Curvature = Curvature.NONE) -> Evaluation:
        accurate, p = curvature is Curvature.EXPECTED, len(self.loss.basis)
        if not (mode := self._mode(coords, accurate)):
            self._failures += 1
            if self._failures > _MOST_FAILURES:
                raise NoMaximum(len(coords) - 1)
            return impossible(coords)
        layout, system, u, s = self.parameters.layout, mode.system, mode.u, mode.totals.score
        if not (curved := self._for_determinant(mode)):
            return impossible(coords)
        integral = integrate(curved, self.nodes) if self.nodes > 1 else None
        inverse = curved.system.inverse * integral.spread if integral else curved.system.inverse
        slopes, directions, elimination = curved.system.log_determinant_slopes(inverse), [], None
        if integral:
            value, score = float(integral.losses.sum()), integral.score
            direct = [np.array([[integral.root_score]])]
        else:
            value = mode.value + (curved.system.factor.log_determinant + mode.decrement) / 2
            score, direct = mode.score, layout.outer_sums(s, u)
        if self.reml:
            elimination = Elimination.of(system, mode.rows.fixed_sums())
            if not (restriction := elimination.restricted(system, self.loss.basis.first_count)):
                return impossible(coords)
            value, slopes = value + restriction.value, list(map(np.add, slopes, restriction.slopes))
            directions = self._directions(restriction.root, system.effects(restriction.moves))

        covariance = layout.sandwiched(system.roots, inverse)
        t, of_beta = curved.rows.determinant_sums(
            covariance, directions, integral and integral.row_scores, curved is mode
        )
        score = score - system.spherical(t)
        a = system.solve(score)
        adjoint = system.effects(a)
        value -= float(score @ mode.step)  # to the mode itself, to first order
        through_mode = layout.outer_sums(
            np.array([-t - system.gram_times(adjoint), s]), np.array([u, a])
        )
        of_roots = [x + y - z for x, y, z in zip(direct, through_mode, slopes, strict=True)]

        guide = self._guide
        if curvature is not Curvature.NONE and (
            accurate or not guide or self.size(coords - guide.coords, coords) > _STALE
        ):
            elimination = elimination or Elimination.of(
                system, mode.rows.fixed_sums(), not accurate
            )
            self._guide = guide = self._new_guide(coords, mode, elimination, of_roots)
        of_beta -= elimination.cross @ adjoint if elimination else mode.rows.cross_times(adjoint)
        point = Point(
            coords,
            curvature,
            value,
            mode.totals.magnitude + 1e10 * abs(mode.decrement),  # which is its error too
            np.concatenate([of_beta, self.parameters.score(of_roots)]),
            DenseInformation(guide.information if guide else np.empty((0, 0))),
            beta=coords[:p],
            u=u + mode.step,
            effects_score=s - system.gram_times(system.effects(mode.step)),
            system=system,
            singular=curved.system.inverse[layout.pattern.diagonal].max() > _WIDEST,
            elimination=elimination or (guide and guide.elimination),
        )
        self.latest = Latest(mode, covariance, adjoint, integral)
        better = not (self.known and value > self.known.value + 1e-10 * point.magnitude)
        if point.valid and curvature is not Curvature.NONE and (better or accurate):
            # Differences start from the same u as an accurate point, so that its error cancels.
            self.known = _Known(coords, u if accurate else point.u, value)
        return point

    def moved_to(self, parameters: Parameters, point: Point, old: Floats, new: Floats) -> Self:
        point = self.stepped(point, old - point.coords)
        roots = zip(parameters.roots(new[len(point.beta) :]), point.system.roots, strict=True)
        # Each level keeps its b, as far as the new covariance allows.
        u = parameters.layout.times([np.linalg.pinv(a, 1e-6) @ b for a, b in roots], point.u)
        return replace(self, parameters=parameters, known=_Known(new, u, np.inf))

    def stepped(self, point: Point, step: Floats) -> Point:
        coords, p = point.coords + step, len(point.beta)
        return replace(
            point,
            coords=coords,
            loss=point.loss - float(step @ point.score) / 2,
            beta=coords[:p],
            u=point.u + step @ self._guide.response if self._guide else point.u,
            system=replace(point.system, roots=self.parameters.roots(coords[p:])),
        )

    def with_nodes(self, count: int) -> Self:
        """Return the objective with another number of nodes, to be started where this one is."""
        other = replace(self, nodes=count, known=self.known and self.known._replace(value=np.inf))
        other._guide = self._guide
        return other

    def coefficient_information(self, point: Point) -> Floats | None:
        if not (self.latest and point.elimination) or self.reml or self.convexified:
            return None
        mode, covariance, adjoint, integral = self.latest
        work = len(self.loss.source) * len(point.beta)
        if integral:
            return louis_hessian(mode, integral) if work > _SLOW_QUADRATURE else None
        if len(self.parameters.layout.groups) > 1 and work < _SLOW_LAPLACE:
            return None
        return laplace_hessian(mode, point.elimination, covariance, adjoint)

    def _for_determinant(self, mode: Mode) -> Mode | None:
        if not self.convexified:
            return mode
        family = Convexified(self.loss.family.link, self.loss.family)
        rows = replace(mode.rows, loss=replace(self.loss, family=family))
        system = System.of(mode.system.layout, mode.system.roots, rows.totals().gram)
        return mode._replace(rows=rows, system=system) if system else None

    def _mode(self, coords: Floats, accurate: bool) -> Mode | None:
        layout, p = self.parameters.layout, len(self.loss.basis)
        u, tolerance = np.zeros(layout.size), 1e-3 * layout.size
        if self.known:
            u, move = self.known.u, coords - self.known.coords
            if self._guide:
                u = u + move @ self._guide.response
                tolerance = min(
                    tolerance, _INEXACT**2 * float(move @ self._guide.information @ move)
                )
        tolerance = (
            _ACCURATE * layout.size if accurate else max(tolerance, 2 * _ACCURATE * layout.size)
        )
        roots = self.parameters.roots(coords[p:])
        return find_effects(self.loss, layout, coords[:p], roots, u, tolerance)

    def _directions(self, root: Floats, effects: Floats) -> list[Direction]:
        basis = self.loss.basis
        coords = np.vstack([root, np.zeros((len(basis) - len(root), len(root)))]).T
        each = (basis.x.raw_coefficients(basis.coefficients(x)) for x in coords)
        return list(map(Direction, each, effects))

    def _new_guide(
        self, coords: Floats, mode: Mode, elimination: Elimination, of_roots: list[Floats]
    ) -> _Guide:
        """Return an information that leaves out how the determinant curves in beta."""
        parameters, system, s = self.parameters, mode.system, mode.totals.score
        moves = parameters.applied(mode.u)
        pulls = parameters.applied(s, transposed=True) - system.spherical(system.gram_times(moves))
        cross = elimination.cross @ moves.T - elimination.response @ pulls.T
        schur, p = elimination.schur, len(cross)
        if not (factor := Cholesky.of(schur)):
            factor = Cholesky.of(schur := made_positive(schur))
        of_theta = average_information(parameters, system, mode.u, s)
        of_theta += parameters.curvature(coords[p:], of_roots)
        information = np.empty((len(coords), len(coords)))
        information[:p, :p], information[:p, p:], information[p:, :p] = schur, cross, cross.T
        information[p:, p:] = of_theta + (cross.T @ factor.solve(cross) if factor else 0)
        response = np.vstack([elimination.response, system.solve(pulls, rough=True)])
        return _Guide(coords, information, response, elimination)
