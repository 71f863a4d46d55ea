"""Put fits on the one scale that they share: that of the response itself."""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import and_

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError, counted, shown
from glmkit.model import prediction
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import Linear, Wanted
from glmkit.model.training import Part, Training
from glmkit.parts.base import Parts


@dataclass(frozen=True, eq=False)
class OnScale:
    """Some rows of a fit."""

    estimate: Estimate
    part: Part
    per_trial: bool

    @cached_property
    def y(self) -> Floats:
        """(components, rows), with a class as its indicators, and components in order of name."""
        y, classes = self.estimate.responses(self.part.rows), self.estimate.family.classes
        if self.estimate.family.response in ("classes", "ordered"):
            y = 1.0 * (y == np.arange(len(classes))[:, None])
        return self._arranged(y, self.part.rows.trials)

    @cached_property
    def count(self) -> Floats:
        return self.part.rows.count

    @cached_property
    def linear(self) -> Linear:
        return prediction.on_training(self.estimate, self.part, Wanted())

    @np.errstate(all="ignore")
    def mean(self, estimate: Estimate, linear: Linear, smeared: bool = True) -> Floats:
        """Like `y`, for this estimate or one made from some of its rows. NaN if it has no mean."""
        if not estimate.has_mean:
            return np.full((1, linear.eta.shape[1]), np.nan)
        return self._arranged(estimate.mean(linear.eta, linear.prior, smeared), linear.trials)

    @property
    def labels(self) -> list[str]:
        classes = self.estimate.family.classes or self.estimate.event or ()
        return [str(c) for c in classes]

    def _arranged(self, values: Floats, trials: Floats | None) -> Floats:
        if values.ndim == 1:
            return (values if trials is None or self.per_trial else values * trials)[None]
        order = np.argsort(self.labels)
        two_classes = len(order) == 2 and self.estimate.family.response != "shares"
        return values[order[1:] if two_classes else order]


@dataclass(frozen=True, eq=False)
class Entrant:
    estimate: Estimate
    training: Training
    per_trial: bool = False  # successes are compared as proportions and not as counts

    @cached_property
    def rows(self) -> Parts[OnScale]:
        return self.training.parts.map(
            partial(OnScale, self.estimate, per_trial=self.per_trial)
        ).cached()

    @cached_property
    def measure(self) -> tuple[str, Hashable] | None:
        """What its likelihood is of. Only likelihoods of one kind can be set against each other."""
        if (family := self.estimate.family).quasi:
            return None

        def outline(own: OnScale) -> tuple[list[int], int, int]:
            prior = np.ones(1) if own.part.rows.prior is None else own.part.rows.prior
            return [zlib.crc32(prior.tobytes())], int((prior != 1).any()), int((own.y == 0).any())

        digests, weighted, zeros = self.rows.sum(outline)
        multiplied = weighted and self.estimate.weighting in ("none", "lawless")
        weights = tuple(digests) if multiplied else None
        if family.support.discrete:
            return "probability", weights
        mixed = family.support.low == 0 and zeros
        return "probability of zero and density elsewhere" if mixed else "density", weights

    @property
    def name(self) -> str:
        """Of its law, such as gamma or lognormal."""
        estimate, family = self.estimate, self.estimate.family.name
        if not (transform := estimate.transform):
            return family
        kind = (
            "log1p"
            if transform.curve.kind == "log" and transform.curve.shift == 1
            else transform.curve.kind
        )
        shifted = "shifted_" * bool(transform.curve.shift and kind != "log1p")
        return (
            "lognormal"
            if (shifted + kind, family) == ("log", "gaussian")
            else f"{shifted}{kind}_{family}"
        )


def aligned(fits: Sequence[tuple[Estimate, Training]]) -> list[Entrant]:
    """Refuses fits of different rows or responses."""
    first, *others = entrants = [Entrant(*fit) for fit in fits]
    for other in others:
        ours, theirs = first.training, other.training
        if len(ours) != len(theirs) or not ours.beside(theirs, _same_rows).reduce(bool, and_):
            sizes = (counted(e.estimate.nobs) for e in (first, other))
            raise InputError(
                "These fits use different rows ({} and {}), so their figures do not compare. Drop "
                "the rows that either lacks, and fit both to the rest in one order.".format(*sizes)
            )
    for choice in (entrants, [Entrant(*fit, per_trial=True) for fit in fits]):
        if (
            odd := next(
                (e for e in choice if not choice[0].rows.zip(e.rows, _same).reduce(bool, and_)),
                None,
            )
        ) is None:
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


def _same_rows(ours: Part, theirs: Part) -> bool:
    return ours.index.equals(theirs.index) and np.array_equal(ours.rows.count, theirs.rows.count)


def _same(ours: OnScale, theirs: OnScale) -> bool:
    """To what a transform and its inverse may have rounded away."""
    a, b = ours.y, theirs.y
    return a.shape == b.shape and np.allclose(a, b, 1e-6, 1e-12 * np.abs(a).max())
