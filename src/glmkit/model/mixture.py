"""The distribution of a response whose random effects are unknown, and so are integrated out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.distributions.base import Distribution, LocationScale, PerUnit, Univariate
from glmkit.distributions.categorical import Categorical
from glmkit.distributions.normal import Normal
from glmkit.distributions.transformed import Transformed
from glmkit.families.likelihood import Curvature
from glmkit.mixed.expectation import batches, expectation, lower_roots, rule, size_classes
from glmkit.model.averaging import AveragedMean, curvature_units, plus_effects
from glmkit.model.estimate import Estimate

_REACH = 8.0  # standard deviations of the effects, and of their posterior, that the nodes span
_STEP = 0.22  # between nodes, before they are spread out by sinh


def integrated(
    estimate: Estimate, eta: Floats, cov: Floats, prior_weight: Floats | None, trials: Floats | None
) -> Distribution:
    """Return the distribution of y as the user gave it, when N(0, cov) is added to each eta."""
    given, ones = estimate.distribution(eta, prior_weight, trials), np.ones(eta.shape[1])
    transform = estimate.transform
    linear = estimate.family.link.name == "identity" and not (cov[1:] > 0).any()
    if isinstance(given, Normal) and linear:
        errors = replace(given, scale=np.sqrt(given.scale**2 + cov[0, 0]))
        return Transformed(errors, transform.curve) if transform else errors
    if prior_weight is None:
        prior_weight = ones * (transform.usual_weight if transform else 1)
    fields = estimate, eta, cov, prior_weight, ones if trials is None else trials
    if isinstance(given, Categorical):
        return replace(given, log_p=np.log(AveragedMean(estimate, cov)(eta)))
    if not isinstance(given, Univariate | PerUnit):
        return _SharesMixture(*fields)
    found = (_CountMixture if given.discrete else _ContinuousMixture)(*fields)
    return PerUnit(found, given.units) if isinstance(given, PerUnit) else found


@dataclass(frozen=True, eq=False)
class _Mixture(Distribution):
    estimate: Estimate
    eta: Floats
    cov: Floats
    prior_weight: Floats
    trials: Floats

    def mean(self) -> Floats:
        mean = AveragedMean(self.estimate, self.cov, self.prior_weight, smeared=False)(self.eta)
        exposure = self.prior_weight if self.estimate.weights.are_exposure else 1
        return mean * self.trials * exposure

    def var(self) -> Floats:
        mean, roots = self.mean(), lower_roots(self.cov)

        def square(effects: Floats, rows: Integers) -> Floats:
            given = self._given(effects, rows)
            return given.var() + (given.mean() - mean[..., rows]) ** 2

        return expectation(square, roots, curvature_units(self.estimate, self.eta, roots), 3)

    def sample(self, rng: np.random.Generator) -> Floats:
        roots = lower_roots(self.cov)
        effects = (roots * rng.normal(size=roots.shape[1:])).sum(axis=1)
        return self._given(effects, slice(None)).sample(rng)

    def _given(self, effects: Floats | float, rows: Integers | slice) -> Any:
        """Return the distribution given the effects, which for a rate is that of its count."""
        estimate = self.estimate
        eta = plus_effects(estimate.family, self.eta[:, rows], np.asarray(effects))
        given: Any = estimate.distribution(eta, self.prior_weight[rows], self.trials[rows])
        if estimate.transform:
            return Transformed(given, estimate.transform.curve)
        return given.count if isinstance(given, PerUnit) else given


class _UnivariateMixture(_Mixture, Univariate):
    """The density and the tails are integrals with a narrow feature where the mean passes y.

    So the first predictor's effect has the trapezoid rule in t, with z = centre + width sinh(t),
    which resolves both that feature and the normal. Any other effects have Gauss-Hermite's rule.
    """

    @property
    def low(self) -> float:
        return float(self._given(0, slice(0)).low)

    @property
    def high(self) -> Floats | float:
        return self._given(0, slice(None)).high

    def _logpdf(self, y: Floats) -> Floats:
        return self._log_integrals(lambda given, y: [given.logpdf(y)], y, 1)[0]

    def _log_tails(self, y: Floats) -> tuple[Floats, Floats]:
        lower, upper = self._log_integrals(lambda given, y: given.log_tails(y), y, 2)
        return np.minimum(lower, 0), np.minimum(upper, 0)

    def log_atom(self, y: Floats) -> Floats:
        return self._log_integrals(lambda given, y: [given.log_atom(y)], y, 1)[0]

    def _log_integrals(self, logs: Callable[[Any, Floats], Any], y: Floats, count: int) -> Floats:
        """Return log E exp of each of `count` functions of the distribution given the effects."""
        y, numbers = np.broadcast_arrays(y, np.arange(self.eta.shape[1]))
        flat, shape, y = self.take(numbers.ravel()), y.shape, y.ravel()
        roots = lower_roots(flat.cov)
        centre, width = flat._posterior(y, roots[0, 0])
        first = -np.arcsinh(np.maximum((_REACH + centre) / width, _REACH))
        last = np.arcsinh(np.maximum((_REACH - centre) / width, _REACH))
        steps = np.where(roots[0, 0] > 0, 8 * np.ceil((last - first) / _STEP / 8), 0).astype(int)
        classes = np.vstack([steps, size_classes(np.abs(roots[:, 1:]).max(axis=0))])
        out = np.empty((count, len(y)))

        def nodes(key: tuple[int, ...]) -> int:
            return (key[0] + 1) * len(rule(key[1:], coarse=True).weights)

        for key, rows in batches(classes, nodes):
            z, log_weights = np.zeros((2, len(rows), 1))
            if key[0]:
                t = np.linspace(first[rows], last[rows], key[0] + 1, axis=1)
                z = centre[rows, None] + width[rows, None] * np.sinh(t)
                gaps = (width * (last - first))[rows, None] / key[0] * np.cosh(t)
                log_weights = np.log(gaps / np.sqrt(2 * np.pi)) - z**2 / 2
            others, weights = rule(key[1:], coarse=True)
            rest = roots[:, 1:, rows].transpose(0, 2, 1) @ others
            effects = (roots[:, 0, rows, None] * z)[..., None] + rest[:, :, None]
            log_weights = (log_weights[..., None] + np.log(weights)).reshape(len(rows), -1)
            each = rows.repeat(nodes(key))
            values = logs(flat._given(effects.reshape(len(roots), -1), each), y[each])
            values = np.reshape(values, (count, len(rows), -1))
            out[:, rows] = special.logsumexp(values + log_weights, axis=-1)
        return out.reshape(count, *shape)

    def _posterior(self, y: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Return roughly the mean and the sd, given y, of the first standardized effect."""
        estimate, family = self.estimate, self.estimate.family
        eta, phi, units = estimate.weights.arguments(
            family, self.eta, estimate.distribution_dispersion, self.prior_weight, self.trials
        )
        y = estimate.transform.curve(y) if estimate.transform else y
        if self.discrete:  # half a count keeps y off the edge
            y = (y + 0.5) / (units + (family.response == "binary"))
        peak = family.link(y)
        at_peak = np.vstack([peak, eta[1:]])
        information = family.derivatives(y, at_peak, Curvature.OBSERVED)[1][0, 0] * units / phi
        precision = 1 + information * sd**2
        centre = (peak - eta[0]) * information * sd / precision
        found = np.isfinite(centre) & (information > 0) & (precision < 1e30)
        plain = 1 / np.maximum(sd / curvature_units(estimate, eta, sd[None, None])[0], 1)
        return np.where(found, centre, 0), np.where(found, precision**-0.5, plain)


class _CountMixture(_UnivariateMixture):
    discrete = True


class _ContinuousMixture(_UnivariateMixture):
    def ppf(self, q: Floats) -> Floats:
        return self.at_score(special.ndtri(q))

    def at_score(self, z: Floats) -> Floats:
        from scipy.optimize import elementwise  # slow to import

        z, numbers = np.broadcast_arrays(z, np.arange(self.eta.shape[1]))
        y = np.where(np.isnan(z), np.nan, np.where(z < 0, self.low, self.high))
        sought = np.isfinite(z)
        if np.isfinite(self.low):  # where there may be an atom
            at_low = self.log_tails(np.full(1, self.low))[0][numbers] >= special.log_ndtr(z)
            y[at_low], sought = self.low, sought & ~at_low
        if np.isfinite(self.high).all():
            at_high = self.log_atom(np.full(1, self.high))[numbers] > special.log_ndtr(-z)
            y[at_high], sought = self.high, sought & ~at_high
        if not sought.any():
            return y
        flat, z = self.take(numbers[sought]), z[sought]
        value = flat._from_real_line()

        def gap(t: Floats, rows: Floats) -> Floats:
            at = rows.astype(np.intp)
            lower, upper = flat.take(at).log_tails(value(t, at))
            score = np.where(lower < upper, special.ndtri_exp(lower), -special.ndtri_exp(upper))
            return np.clip(score - z[at], -1e3, 1e3)

        rows = (np.arange(len(z), dtype=float),)
        ends = elementwise.bracket_root(gap, z / 2 - 1, z / 2 + 1, args=rows, maxiter=11)
        root = elementwise.find_root(gap, ends.bracket, args=rows, tolerances={"xatol": 1e-11})
        y[sought] = np.where(ends.success, value(root.x, np.arange(len(z))), y[sought])
        return y

    def _from_real_line(self) -> Callable[[Floats, Integers], Floats]:
        """Return an increasing map onto the support, which takes 0 to a typical y of each row."""
        given, transform = self._given(0, slice(None)), self.estimate.transform
        errors = given.errors if transform else given
        if isinstance(errors, LocationScale):
            back = transform.curve.inverse if transform else np.asarray
            location, scale = np.broadcast_arrays(errors.location, errors.scale)
            return lambda t, rows: back(location[rows] + scale[rows] * np.sinh(t))
        mean = given.mean()
        if np.all(given.high == 1):
            return lambda t, rows: special.expit(special.logit(mean[rows]) + t)
        return lambda t, rows: mean[rows] * np.exp(t)


class _SharesMixture(_Mixture):
    def logpdf(self, y: Floats) -> Floats:
        """Return the log density by adaptive Gauss-Hermite quadrature."""
        if y.ndim > 2:
            return np.array([self.logpdf(each) for each in y])
        y, roots = np.broadcast_to(y, self.eta.shape), lower_roots(self.cov)
        mode, spread = self._posterior(y / y.sum(axis=0), roots)
        nodes, weights = rule((6,) * roots.shape[1], coarse=True)
        log_weights, out = np.log(weights) + (nodes**2).sum(axis=0) / 2, np.empty(y.shape[1])
        for _, rows in batches(np.zeros((1, len(out)), int), lambda _: len(weights)):
            z, each = mode[rows, :, None] + spread[rows] @ nodes, rows.repeat(len(weights))
            effects = np.einsum("kan,naq->knq", roots[..., rows], z).reshape(len(y), -1)
            logs = self._given(effects, each).logpdf(y[:, each]).reshape(len(rows), -1)
            out[rows] = special.logsumexp(logs + log_weights - (z**2).sum(axis=1) / 2, axis=1)
        return out + np.linalg.slogdet(spread)[1]

    def _posterior(self, y: Floats, roots: Floats) -> tuple[Floats, Floats]:
        """Return the standardized effects' mode given y, and a root of their covariance."""
        mode = np.zeros((roots.shape[2], roots.shape[1]))
        for _ in range(30):  # of Fisher's scoring, with steps of at most 1 in any predictor
            given = self._given(np.einsum("kan,na->kn", roots, mode), slice(None))
            score, information = (np.nan_to_num(x, posinf=0, neginf=0) for x in given.slopes(y))
            precision = np.einsum("jan,jkn,kbn->nab", roots, information, roots)
            precision += np.eye(mode.shape[1])
            gradient = np.einsum("kan,kn->na", roots, score) - mode
            step = np.linalg.solve(precision, gradient[..., None])[..., 0]
            longest = np.abs(np.einsum("kan,na->kn", roots, step)).max(axis=0, initial=1)
            mode += 0.7 * step / longest[:, None]
        return mode, np.linalg.cholesky(np.linalg.inv(precision))
