"""Classify by Bayes' rule, from the distribution of the features within each class.

In one exponential family, log p(class | x) is eta . x - a(eta) + log p(class), up to a
term that no class affects. That is a softmax regression, found with no iteration.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit import expfam
from glmkit.arrays import Floats, Mask, is_whole, runs
from glmkit.design.columns import Columns
from glmkit.design.design import Design
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError, listed, shown, unknown
from glmkit.execution.base import Partitioned
from glmkit.expfam.triangles import unpack
from glmkit.linalg.cholesky import Cholesky, independent
from glmkit.model.frame import Part

_KINDS = {"normal": "normal", "gaussian": "normal", "poisson": "poisson", "bernoulli": "bernoulli"}
_BLOCK_VALUES = 1 << 21
_DEPENDENT = 1e-12  # the share of a feature's variance that the earlier ones leave


@dataclass(frozen=True, eq=False)
class Features:
    """The columns of a design after its intercept, and the name of each one's distribution."""

    design: Design
    kinds: tuple[str, ...]

    @classmethod
    def of(cls, design: Design, given: object) -> Features:
        terms = {block.name: block for block in design.column_blocks}
        chosen = dict(given) if isinstance(given, Mapping) else dict.fromkeys(terms, given)
        for kind in chosen.values() if terms else ():
            if str(kind) not in _KINDS:
                raise unknown("distribution of features", str(kind), dict.fromkeys(_KINDS.values()))
        if set(chosen) != set(terms):
            raise InputError(
                f"features must give a distribution for {listed(list(terms))}, and no more."
            )
        kinds = np.empty(len(design.names), object)
        for block in design.column_blocks:
            kinds[block.positions] = kind = _KINDS[str(chosen[block.name])]
            if kind != "normal" and len(block.positions) > 1:
                raise InputError(
                    f"{shown(block.name)} has more than two levels, whose indicators are not "
                    f"independent {kind} features. Test for one level, as in I(g == 'a'), or use "
                    'gk.glm(..., family="multinomial").'
                )
        return cls(design, tuple(kinds[1:]))

    @property
    def names(self) -> Sequence[str]:
        return self.design.names[1:]

    def having(self, kind: str) -> Mask:
        return np.array([values == kind for values in self.kinds], bool)

    def blocks(self, raw: RawMatrix, data: Columns) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of rows, in the units of the data."""
        design, step = self.design, max(1, _BLOCK_VALUES // raw.width)
        coding = design.coding().T
        for run in runs(len(raw), step):
            x = ((coding @ raw.take(run).dense()).T / design.scale + design.shift)[:, 1:]
            self._check(x, Columns({}, data.index[run]))
            yield run, x

    def _check(self, x: Floats, data: Columns) -> None:
        for name, kind, column in zip(self.names, self.kinds, x.T, strict=True):
            if kind != "normal":
                most, rule = (1, "0 or 1") if kind == "bernoulli" else (np.inf, "counts")
                data.refuse(
                    (column < 0) | (column > most) | ~is_whole(column),
                    column,
                    f"The {kind} feature {shown(name)} must be {rule}",
                    'Correct those rows, or use features="normal".',
                )


class Terms(NamedTuple):
    """The terms up (x - origin) + down (1 - x) + constant that a feature adds to a log density.

    Rows are classes. With `down` and `up` separate, a probability of 0 or 1 meets no inf - inf.
    `up` is NaN for a feature that is aliased.
    """

    means: Floats
    up: Floats
    down: Floats | float = 0.0
    constant: Floats | float = 0.0
    origin: Floats | float = 0.0


@dataclass(frozen=True, eq=False)
class Classifier:
    features: Features
    priors: Floats
    means: Floats
    up: Floats
    down: Floats
    constant: Floats
    origin: Floats

    @np.errstate(all="ignore")
    def coefficients(self) -> Floats:
        """Return those of each later class against the first, one class after another."""
        shifted = np.nansum(np.where(self.origin, self.up * self.origin, 0), axis=1)
        intercepts = np.log(self.priors) + (self.constant + self.down).sum(axis=1) - shifted
        values = np.column_stack([intercepts, self.up - self.down])
        return (values[1:] - values[0]).ravel()

    @np.errstate(all="ignore")
    def log_joint(self, raw: RawMatrix, data: Columns) -> Floats:
        """Return log p(class, x) for each row and class, up to a term that no class affects."""
        out = np.tile(np.log(self.priors) + self.constant.sum(axis=1), (len(raw), 1))
        for run, x in self.features.blocks(raw, data):
            out[run] += _times(x - self.origin[0], self.up) + _times(1 - x, self.down)
        return out


def _times(x: Floats, logs: Floats) -> Floats:
    """Return x logs', where 0 log 0 is 0."""
    finite, impossible = x @ np.nan_to_num(logs, neginf=0).T, np.isneginf(logs)
    return np.where((x > 0.5) @ impossible.T, -np.inf, finite) if impossible.any() else finite


class _ClassSums(NamedTuple):
    """The sufficient statistics of some rows, by class."""

    counts: Floats
    present: Floats  # the total of each feature
    absent: Floats  # and that of 1 less it
    within: tuple[expfam.Summary, ...]  # of the normal features

    @classmethod
    def of(cls, features: Features, classes: int, part: Part) -> _ClassSums:
        rows, normal = part.rows, features.having("normal")
        w = np.ones(len(part)) if (weight := rows.weight()) is None else weight
        gaussian = expfam.get("multivariate_normal")
        within = [expfam.Summary.empty(gaussian)] * classes
        present, absent = np.zeros((2, classes, len(normal)))
        for run, x in features.blocks(part.raw, part.data):
            for k in np.unique(rows.y[run]).astype(int):
                in_class = rows.y[run] == k
                members, weights = x[in_class], w[run][in_class]
                if normal.any():
                    within[k] += gaussian.summarize(members[:, normal], weights)
                if not normal.all():
                    present[k] += weights @ members
                    absent[k] += weights @ (1 - members)
        counts = np.bincount(rows.y.astype(np.intp), w, classes).astype(float)
        return cls(counts, present, absent, tuple(within))


@np.errstate(all="ignore")
def fit(
    features: Features,
    rows: Partitioned[Part],
    classes: int,
    priors: Floats | None,
    smoothing: float,
) -> Classifier:
    counts, present, absent, within = rows.sum(partial(_ClassSums.of, features, classes))
    normal, poisson, bernoulli = map(features.having, ("normal", "poisson", "bernoulli"))
    parts = [
        (poisson, _poisson((present[:, poisson] + smoothing) / counts[:, None])),
        (
            bernoulli,
            _bernoulli(present[:, bernoulli] + smoothing, absent[:, bernoulli] + smoothing),
        ),
    ]
    if normal.any():
        parts.append((normal, _normal(within, np.array(features.names)[normal].tolist())))
    merged = np.zeros((len(Terms._fields), *present.shape))
    for columns, terms in parts:
        for whole, values in zip(merged, terms, strict=True):
            whole[:, columns] = values
    return Classifier(features, counts / counts.sum() if priors is None else priors, *merged)


def _poisson(rate: Floats) -> Terms:
    typical = rate.mean(axis=0)  # measured from this, large counts cost no digits
    return Terms(rate, np.log(rate / typical), constant=typical - rate)


def _bernoulli(ones: Floats, zeros: Floats) -> Terms:
    p, q = ones / (ones + zeros), zeros / (ones + zeros)
    varies = p.any(axis=0) & q.any(axis=0)
    return Terms(p, np.where(varies, np.log(p), np.nan), np.where(varies, np.log(q), 0))


def _normal(classes: Sequence[expfam.Summary], names: list[str]) -> Terms:
    """Return the terms of normal features, with one covariance by maximum likelihood."""
    everything, d = sum(classes[1:], classes[0]), len(names)
    origin = everything.centre
    means = np.array([(each.centre - origin) + each.residue for each in classes])
    used = independent(unpack(everything.gap[d:]), _DEPENDENT)
    scatter = np.sum([each.gap[d:] for each in classes], axis=0)
    covariance = unpack(scatter)[np.ix_(used, used)] / everything.count
    if not (varies := independent(covariance, _DEPENDENT)).all():
        name = names[np.flatnonzero(used)[varies.argmin()]]
        raise InputError(
            f"Within each class, {shown(name)} is constant or a combination of the features before "
            "it, so the shared covariance is singular. Remove it, or add rows."
        )
    factor, eta = Cholesky.of(covariance), np.full(means.shape, np.nan)
    assert factor is not None
    eta[:, used] = factor.solve(means[:, used].T).T
    return Terms(origin + means, eta, constant=-np.nan_to_num(eta * means) / 2, origin=origin)
