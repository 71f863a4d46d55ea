"""The categorical family. T marks each class after the first, and eta is their log odds on it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Mask
from glmkit.distributions.matrices import outer
from glmkit.errors import InputError, listed, shown
from glmkit.expfam.base import ExponentialFamily
from glmkit.expfam.batches import SIMPLEX_SLACK, Batched, Classes
from glmkit.expfam.conjugate import DirichletPrior
from glmkit.expfam.inputs import floats
from glmkit.expfam.summary import Summary

_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class Categorical(ExponentialFamily):
    """`levels` are the classes' labels or their count. Without it, y numbers them from 0.

    y may also have a row of indicators for each observation.
    """

    levels: Any = None
    name = "categorical"
    support = "class numbers (0, 1, 2, ...), or the labels given as levels"
    domain = "a finite log odds for each class after the first"
    width = None
    conjugate = DirichletPrior

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", _checked(self.levels))

    @property
    def classes(self) -> int:
        """The number of classes, or 0 if the data are left to say."""
        return len(self.levels) if isinstance(self.levels, tuple) else self.levels or 0

    def sufficient(self, y: Any) -> Floats:
        return super().sufficient(y) if (marks := self._marks(y)) is None else marks[:, 1:].copy()

    def log_base(self, y: Any) -> Any:
        return super().log_base(y if (marks := self._marks(y)) is None else marks.argmax(axis=1))

    def summarize(self, y: Any, weights: Any = None) -> Summary:
        if (marks := self._marks(y)) is None:
            return super().summarize(y, weights)
        return replace(Categorical(marks.shape[1]).summarize(marks.argmax(1), weights), family=self)

    def log_density(self, dist: Batched, y: Any, batch: tuple[int, ...] = ()) -> Any:
        marks = None if batch else self._marks(y)  # with a batch, columns of y pair up with it
        return super().log_density(dist, y if marks is None else marks.argmax(axis=1), batch)

    def _marks(self, y: Any) -> Floats | None:
        """Return y, if it is rows of indicators."""
        if isinstance(y, Summary) or isinstance(self.levels, tuple):
            return None
        y = self._numbers(y)
        table = y.ndim == 2 and self._fits(y.shape[1] - 1) and np.isin(y, (0, 1)).all()
        return y if table and (y.sum(axis=1) == 1).all() else None

    def _distribution(self, eta: Floats) -> Classes:
        return Classes(_log_p(eta))

    def _supports(self, y: Floats) -> Mask:
        return (y >= 0) & (y < (self.classes or _MOST_CLASSES)) & (y % 1 == 0)

    def _fits(self, width: int) -> bool:
        return width == self.classes - 1 if self.classes else width > 0

    def _sufficient(self, y: Floats) -> Floats:
        return 1.0 * (y[..., None] == np.arange(1, self._count(y)))

    def at_mean(self, m: Floats) -> Floats:
        """Return T(m), where the mean m is the share of each class."""
        return m[..., 1:]

    def _log_partition(self, eta: Floats) -> Floats:
        return -_log_p(eta)[..., 0]

    def _fisher(self, eta: Floats) -> Floats:
        dist, diagonal = self._distribution(eta), np.eye(eta.shape[-1], dtype=bool)
        p = dist.mean()[..., 1:]
        return np.where(diagonal, dist.var()[..., 1:, None], -outer(p, p))

    def _entropy(self, eta: Floats) -> Floats:
        return -np.vecdot(np.exp(_log_p(eta)), _log_p(eta))

    def _kl(self, eta: Floats, other: Floats) -> Floats:
        return np.vecdot(np.exp(_log_p(eta)), _log_p(eta) - _log_p(other))

    def _centre(self, moments: Floats) -> Floats:
        return np.concatenate([1 - moments.sum(axis=-1, keepdims=True), moments], axis=-1)

    def _solve(self, m: Floats, gap: Floats) -> Floats:
        return self._from_parameters(m)

    def _parameters(self, eta: Floats) -> dict[str, Floats]:
        return {"p": np.exp(_log_p(eta))}

    def _from_parameters(self, p: Floats) -> Floats:
        whole = np.abs(p.sum(axis=-1, keepdims=True) - 1) <= SIMPLEX_SLACK
        return np.where(whole, np.log(p[..., 1:]) - np.log(p[..., :1]), np.nan)

    def _cause(self, summary: Summary) -> str:
        empty = self._labels(np.flatnonzero(summary.mean == 0)[:9]).tolist()
        note = "" if self.levels else " (without levels, classes are numbered from 0)"
        return f"class {listed(empty)} has no observations{note}"

    def _summary(self, y: Floats, w: Floats) -> Summary:
        shares = np.bincount(y.astype(np.intp), w, self._count(y)) / w.sum()
        return Summary.pooled(self, shares[None], w.sum(keepdims=True), log_base=0.0)

    def aligned(self, one: Summary, other: Summary) -> tuple[Summary, Summary]:
        """Align batches that may lack the last classes."""

        def padded(part: Summary) -> Summary:
            room = (0, max(len(one.centre), len(other.centre)) - len(part.centre))
            centre, residue, gap = (np.pad(x, room) for x in (part.centre, part.residue, part.gap))
            return replace(part, centre=centre, residue=residue, gap=gap)

        return padded(one), padded(other)

    def could_average(self, m: Floats) -> bool:
        shares = m.min() >= 0 and abs(m.sum() - 1) <= SIMPLEX_SLACK
        return m.ndim == 1 and self._fits(len(m) - 1) and bool(shares)

    def draw(self, dist: Batched, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
        return self._labels(dist.sample(rng, shape).astype(np.intp)[()])

    def _labels(self, numbers: Any) -> Any:
        return np.array(self.levels, object)[numbers] if isinstance(self.levels, tuple) else numbers

    def _numbers(self, y: Any) -> Floats:
        if not isinstance(self.levels, tuple):
            try:
                return floats(y, "y")
            except InputError as error:
                raise InputError(
                    f'{error} For labels use get("categorical", levels=[...]).'
                ) from None
        labels, position = np.asarray(y, object), {x: k for k, x in enumerate(self.levels)}
        try:
            return np.array([position[x] for x in labels.flat], float).reshape(labels.shape)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"y has {shown(error.args[0])}, which is not among the levels, "
                f"{listed(self.levels)}. Add it to them, or remove those observations."
            ) from None

    def _count(self, y: Floats) -> int:
        return self.classes or int(y.max(initial=1)) + 1


def _log_p(eta: Floats) -> Floats:
    return special.log_softmax(np.insert(eta, 0, 0, axis=-1), axis=-1)


def _checked(levels: Any) -> int | tuple[Any, ...]:
    """Return the labels as plain values, so that JSON can hold them."""
    if isinstance(levels, Integral) and 2 <= int(levels) <= _MOST_CLASSES:
        return int(levels)
    if isinstance(levels, Iterable) and not isinstance(levels, str | set):
        labels = tuple(x.item() if isinstance(x, np.generic) else x for x in levels)
        simple = all(
            isinstance(x, str | int) or (isinstance(x, float) and x - x == 0) for x in labels
        )
        if simple and len(set(labels)) == len(labels) >= 2:
            return labels
    raise InputError(
        f"levels must be a number of classes from 2 to {_MOST_CLASSES:,}, or a list of their names "
        f"or numbers, once each, not {shown(levels)}."
    )
