"""The expression that gives what `predict` does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from glmkit.distributions.transformed import require_mean
from glmkit.model import unseen
from glmkit.model.averaging import CLEAR_OF_POLE, has_pole, plus_effects
from glmkit.model.estimate import Estimate
from glmkit.model.exposure import factors_of
from glmkit.model.mixed_prediction import columns_read
from glmkit.model.transform import Transform
from glmkit.sql import families
from glmkit.sql.effects import Effects
from glmkit.sql.expression import NULL, Value, as_number, case, equals, is_constant, total
from glmkit.sql.families import Predictors
from glmkit.sql.limits import Limits
from glmkit.sql.linear import fixed_part
from glmkit.sql.text import Dialect, written
from glmkit.sql.variables import Variables, is_missing


@np.errstate(all="ignore")
def to_sql(estimate: Estimate, dialect: Dialect, event: int, random: str, averaged: bool) -> str:
    """Return the mean. A new level of a factor has the average effect if `averaged`."""
    spec = estimate.spec
    if averaged:
        estimate = unseen.averaged(estimate, [v.text for v in factors_of(estimate.predictors)])
    variables = Variables(estimate)
    mean = _Mean(variables, event, random).value()
    needed = [name for name in columns_read(estimate, random) if name not in spec.optional_columns]
    unexposed = as_number(variables[spec.exposure]) == 0 if spec.exposure else False
    lowest = float(bool(estimate.family.classes) and event == 0)
    return written(case([(is_missing(needed), NULL), (unexposed, lowest)], mean), dialect)


@dataclass(frozen=True, eq=False)
class _Mean:
    """The counterpart of `AveragedMean`."""

    variables: Variables
    event: int
    random: str

    def value(self) -> Value:
        estimate, effects = self.variables.estimate, self._effects
        family, count = estimate.family, len(estimate.predictors.roles)
        eta = [
            total([*fixed_part(self.variables, k), *(effects.part(k) if effects else ())], "\n  + ")
            for k in range(count)
        ]
        if not effects:
            return self._given(eta)
        moved = range(1, count if family.mean_link or estimate.transform else 1)
        used = [0, *(k for k in moved if not equals(effects.covariance(k, k), 0))]
        lower = {(j, k): effects.covariance(j, k) for j in used for k in used if k <= j}
        variance = lower[0, 0]
        if len(used) == 1 and (first := self._equivalent(eta[0], variance)) is not None:
            return self._given([first, *eta[1:]])
        cov = [[lower[max(j, k), min(j, k)] for k in used] for j in used]
        bounded = family.classes or np.isfinite(family.means).all()
        shifts = np.zeros(count, object)
        shifts[used] = effects.nodes(family, used, cov, 0 if bounded else 1)
        mean = self._given([*plus_effects(family, np.fromiter(eta, object), shifts)])
        return case([(has_pole(family) and eta[0] ** 2 < CLEAR_OF_POLE**2 * variance, NULL)], mean)

    @cached_property
    def _effects(self) -> Effects | None:
        estimate, marginal = self.variables.estimate, self.random == "marginal"
        if not (estimate.predictors.random and estimate.random) or self.random == "zero":
            return None
        posterior = bool(estimate.transform) and not marginal
        terms = estimate.predictors.random
        return Effects(self.variables, terms, estimate.random, marginal, posterior)

    def _equivalent(self, eta: Value, variance: Value) -> Value:
        """Return the predictor whose plain mean is the average, if that has a closed form."""
        family, transform = self.variables.estimate.family, self.variables.estimate.transform
        link = family.link.name
        if equals(variance, 0):
            return eta
        if transform and link == "identity" and not transform.power:
            return eta + transform.curve.unit / 2 * variance
        if family.has_edge or transform or family.mean_link:
            return None
        closed = {"identity": eta, "log": eta + variance / 2, "probit": eta / np.sqrt(1 + variance)}
        return closed.get(link)

    def _given(self, values: Sequence[Value]) -> Value:
        estimate, eta = self.variables.estimate, Predictors(values, Limits(self.variables))
        mean = families.mean(estimate.family, eta, self.event)
        return self._back(estimate.transform, mean, eta) if estimate.transform else mean

    def _back(self, transform: Transform, location: Value, eta: Predictors) -> Value:
        """Return the mean of a transformed response on its own scale."""
        estimate, curve = self.variables.estimate, transform.curve
        usual = estimate.errors(
            np.array([[x if is_constant(x) else 1.0] for x in eta.values]), None
        )
        require_mean(curve, usual.tail_index)
        scale, (nodes, weights) = self._scale(eta), (transform.smear.nodes, transform.smear.weights)
        if estimate.spec.censoring:  # whose residuals are not all known
            if not curve.power:
                return curve.inverse(location + curve.unit * scale**2 / 2)
            nodes, weights = usual.nodes()
        if curve.kind == "sqrt" or (is_constant(scale) and not curve.power):
            scale = np.array([scale]) if is_constant(scale) else scale
            errors: Any = SimpleNamespace(location=location, scale=scale)
            return curve.average(errors, nodes, weights)
        pairs = zip(nodes, weights, strict=True)
        return total(w * curve.inverse(location + scale * e) for e, w in pairs)

    def _scale(self, eta: Predictors) -> Value:
        """Return the errors' scale, whose log is linear in the dispersion and in log(weight)."""
        estimate, at = self.variables.estimate, np.ones((len(eta), 2))
        at[1:2] = 0, 1
        scale, higher = np.nan_to_num(estimate.errors(at, np.ones(2)).scale * np.ones(2))
        if len(eta) > 1:
            scale = scale * eta.through(lambda x: np.exp(np.log(higher / scale) * x), {1: 1})
        if weights := estimate.spec.weights:
            return scale / np.sqrt(as_number(self.variables[weights]))
        return scale
