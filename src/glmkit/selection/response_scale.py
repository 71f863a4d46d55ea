"""Put fits on the one scale that they share: that of the response itself.

The same people get the same scores in any layout. Successes out of trials are scored trial by
trial, rates as their counts, and any other row in proportion to its weight.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import and_

import numpy as np

from glmkit.arrays import Floats
from glmkit.distributions.restricted import Truncated
from glmkit.errors import InputError, counted, shown
from glmkit.execution.base import Partitioned
from glmkit.families.censored import Record
from glmkit.model import prediction
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.prediction import LinearPrediction, PredictOptions
from glmkit.model.weights import SingleTrials, Weights, averaging_weights, models_rates
from glmkit.sources.base import Rows


@dataclass(frozen=True)
class Scale:
    """The rewriting that puts a fit's responses on the scale of the others."""

    times_trials: bool = False  # as counts of successes, and not as proportions
    times_weights: bool = False  # as counts of events, and not as rates
    single: SingleTrials | None = None

    def units(self, rows: Rows) -> Floats:
        """Return what multiplies each response and its mean."""
        trials = rows.trials if self.times_trials else None
        prior_weight = rows.given_weights if self.times_weights else None
        return averaging_weights(Rows(rows.y, prior_weight=prior_weight, trials=trials))


@dataclass(frozen=True, eq=False)
class OnScale:
    """Some rows of a fit."""

    estimate: Estimate
    part: Part
    scale: Scale

    @classmethod
    def of(cls, estimate: Estimate, scale: Scale, part: Part) -> OnScale:
        return cls(estimate, scale.single(part) if scale.single else part, scale)

    @cached_property
    def y(self) -> Floats:
        """The response as (components, rows), in order of name. A class is its indicators."""
        family = self.estimate.family
        y, classes = family.values(self.estimate.responses(self.part.rows)), family.classes
        if self.estimate.family.response in ("classes", "ordered"):
            y = 1.0 * (y == np.arange(len(classes))[:, None])
        y = self._arranged(y)
        # A rate in a file has few digits.
        rounded = self.scale.times_weights and self.part.rows.given_weights is not None
        return np.rint(y) if rounded else y

    @cached_property
    def count(self) -> Floats:
        return self.part.rows.frequencies

    @cached_property
    def units(self) -> Floats:
        return self.scale.units(self.part.rows)

    @property
    def weight(self) -> Floats:
        """The weight of one copy of each row, unless the response has been multiplied by it."""
        return averaging_weights(replace(self.part.rows, frequency=None)) / self.units

    @cached_property
    def linear(self) -> LinearPrediction:
        return prediction.on_fitted_rows(self.estimate, self.part, PredictOptions(mean=True))

    @np.errstate(all="ignore")
    def mean(self, estimate: Estimate, linear: LinearPrediction, smeared: bool = True) -> Floats:
        """Return the mean shaped like `y`, by this estimate or a refit, or NaN if there is none."""
        censoring = estimate.spec.censoring
        if not estimate.has_mean or (censoring and censoring.censored):  # y is then only a bound
            return np.full((1, linear.eta.shape[1]), np.nan)
        if censoring:
            _, _, floor, ceiling, trials = Record(*self.estimate.responses(self.part.rows))
            latent = prediction.distribution(
                replace(estimate, weights=Weights()), replace(linear, trials=trials)
            )
            mean = Truncated(latent, floor, ceiling).mean()
            return self._arranged(mean if trials is None else mean / trials)
        return self._arranged(prediction.mean(estimate, linear, smeared))

    @property
    def labels(self) -> list[str]:
        classes = self.estimate.family.classes or self.estimate.event or ()
        return [str(c) for c in classes]

    def _arranged(self, values: Floats) -> Floats:
        if values.ndim == 1:
            return (values * self.units)[None]
        order = np.argsort(self.labels)
        two_classes = len(order) == 2 and self.estimate.family.response != "shares"
        return values[order[1:] if two_classes else order]


@dataclass(frozen=True, eq=False)
class ComparedFit:
    estimate: Estimate
    model_frame: ModelFrame
    scale: Scale = Scale()

    @cached_property
    def rows(self) -> Partitioned[OnScale]:
        return self.model_frame.parts.map(partial(OnScale.of, self.estimate, self.scale)).cached()

    @cached_property
    def weighted(self) -> bool:
        """Whether some copies count for more than others."""
        return any(self.rows.collect(lambda rows: (rows.weight != 1).any()))

    @property
    def weights_multiply(self) -> bool:
        """Whether its weights multiply each row's log-likelihood, and are not its dispersion."""
        return "weights" not in prediction.distribution_inputs(self.estimate)

    @cached_property
    def measure(self) -> tuple[str, Hashable] | None:
        """The kind of its likelihood. Only likelihoods of one kind can be compared."""
        if (family := self.estimate.family).quasi:
            return None

        def summary(rows: OnScale) -> tuple[list[int], int, int, int]:
            prior_weight = (
                np.ones(1) if rows.part.rows.prior_weight is None else rows.part.rows.prior_weight
            )
            return (
                [zlib.crc32(prior_weight.tobytes())],
                int((prior_weight != 1).any()),
                int((rows.y == 0).any()),
                int((rows.y == family.support.high).any()),
            )

        digests, weighted, zeros, ones = self.rows.sum(summary)
        weights = tuple(digests) if weighted and self.weights_multiply else None
        if (censoring := self.estimate.spec.censoring) and censoring.censored:
            kinds = self.rows.sum(lambda rows: _kinds_of_censoring(rows.part))
            kind = "probability" if family.support.discrete else "density"
            return f"censored {kind}", (weights, tuple(kinds))
        if family.support.discrete:
            return "probability", weights
        if ones:
            return "probability of 0 or 1 and density between", weights
        mixed = family.support.low == 0 and zeros
        return "probability of zero and density elsewhere" if mixed else "density", weights

    @property
    def name(self) -> str:
        """The name of its distribution, such as gamma or lognormal."""
        estimate, family = self.estimate, self.estimate.family.name
        if not (transform := estimate.transform):
            return family
        kind = (
            "log1p"
            if transform.curve.kind == "log" and transform.curve.shift == 1
            else transform.curve.kind
        )
        shifted = "shifted_" if transform.curve.shift and kind != "log1p" else ""
        return (
            "lognormal"
            if (shifted + kind, family) == ("log", "gaussian")
            else f"{shifted}{kind}_{family}"
        )


def _kinds_of_censoring(part: Part) -> tuple[int, ...]:
    """Return sums that tell which rows are censored, and which of those have no upper end."""
    record, numbers = Record(*part.rows.y), part.start + np.arange(len(part))
    digests = (numbers + 1) * 2654435761 % 4294967291  # spread out, so that few sets have one sum
    return tuple(int(digests[rows].sum()) for rows in (record.censored, record.upper == np.inf))


def aligned(fits: Sequence[tuple[Estimate, ModelFrame]]) -> list[ComparedFit]:
    """Put fits on one scale, refusing those of different rows or responses."""
    first, *others = compared_fits = [ComparedFit(*fit) for fit in fits]
    for other in others:
        ours, theirs = first.model_frame, other.model_frame
        if len(ours) != len(theirs) or not ours.beside(theirs, _same_rows).reduce(bool, and_):
            sizes = (counted(e.estimate.nobs) for e in (first, other))
            raise InputError(
                "These fits use different rows ({} and {}), so their figures do not compare. Drop "
                "the rows that either lacks, and fit both to the rest in one order.".format(*sizes)
            )
    for scales in _scales(compared_fits):
        choice = [ComparedFit(*fit, scale) for fit, scale in zip(fits, scales, strict=True)]
        if (odd := next((e for e in choice[1:] if not _agree(choice[0], e, _same)), None)) is None:
            return choice
    assert odd is not None
    names = (
        shown((e.estimate.spec.left or e.estimate.spec.formula).text.partition("~")[0].strip())
        for e in (first, odd)
    )
    raise InputError(
        "These fits model different responses ({} and {}), so their figures do not compare. Fit "
        "the same values, transformed on the left of the formula if at all.".format(*names)
    )


def reference(compared_fits: Sequence[ComparedFit]) -> ComparedFit | None:
    """Return a fit with the weights for everyone's errors, or None if the fits' weights differ."""
    first, *others = [e for e in compared_fits if e.weighted] or compared_fits[:1]
    return first if all(_agree(first, e, _same_weights) for e in others) else None


def _scales(compared_fits: Sequence[ComparedFit]) -> Iterator[list[Scale]]:
    """Yield the ways to put the fits on one scale, the most detailed first."""
    singles = [SingleTrials.of(e.estimate.family, e.model_frame) for e in compared_fits]
    if all(singles):
        yield [Scale(single=single) for single in singles]
    if any(models_rates(e.estimate.family, e.model_frame) for e in compared_fits):
        yield [Scale(times_trials=True, times_weights=True)] * len(compared_fits)
    yield [Scale(times_trials=True)] * len(compared_fits)
    yield [Scale()] * len(compared_fits)


def _agree(
    ours: ComparedFit, theirs: ComparedFit, same: Callable[[OnScale, OnScale], bool]
) -> bool:
    return ours.rows.zip(theirs.rows, same).reduce(bool, and_)


def _same_weights(ours: OnScale, theirs: OnScale) -> bool:
    return np.allclose(ours.weight, theirs.weight, 1e-9, 0)


def _same_rows(ours: Part, theirs: Part) -> bool:
    return ours.index.equals(theirs.index) and np.array_equal(
        ours.rows.frequencies, theirs.rows.frequencies
    )


def _same(ours: OnScale, theirs: OnScale) -> bool:
    """Tell whether responses agree, but for what a transform and its inverse round away."""
    a, b = ours.y, theirs.y
    return (
        np.array_equal(ours.count, theirs.count)
        and a.shape == b.shape
        and np.allclose(a, b, 1e-6, 1e-12 * np.abs(a).max())
    )
