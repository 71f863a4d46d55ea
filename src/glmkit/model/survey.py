"""A survey's design: its weights, and the variance of a total over its strata and clusters.

A sampled row stands for several rows of the population, so its weight multiplies its frequency.
Every sum over the rows is then the population's, and no row's distribution depends on its weight.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy import sparse

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator, State
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError, shown
from glmkit.execution.base import Partitioned
from glmkit.execution.groups import Totals, by_group
from glmkit.model.codes import with_codes
from glmkit.model.frame import ModelFrame, Part, columns_of
from glmkit.model.groups import keys_of
from glmkit.model.observations import Observations
from glmkit.model.specification import Specification
from glmkit.model.survey_columns import Survey
from glmkit.sources.base import Rows
from glmkit.sources.partitioned import EncodedRows

CLUSTER = "survey cluster"  # in `Part.keys`: the cluster, with its stratum's number in the low bits
_DEALT = 1 << 16  # fewer clusters than this are dealt to folds in turn


class Squares(NamedTuple):
    """One part of a variance, which is totals' diag(factors) totals."""

    totals: Any  # dense or sparse, with a row for each cluster or stratum
    factors: Floats


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """Clusters drawn with replacement within strata. With no clusters, each row is one."""

    sizes: Floats  # the clusters of each stratum, with those that have no row in the fit
    clusters: int  # that have rows in the fit, and
    strata: int  # their strata
    by_copy: bool = False  # each of the copies that a frequency stands for is a cluster
    mean_weight: float = 1.0
    weighting_effect: float = 1.0  # Kish's: the mean square of the weights over their squared mean

    @property
    def df(self) -> int:
        return self.clusters - self.strata

    def weighted(self, raw: RawMatrix, rows: Rows) -> EncodedRows:
        """Return the rows with weights that average 1, and with frequencies multiplied by them."""
        w = rows.survey_weights / self.mean_weight
        return raw, replace(rows, survey_weight=w, frequency=rows.frequencies * w)

    def keys(self, part: Part) -> Integers:
        """Return each row's cluster, and where each copy is one, the number of copies below it."""
        if not self.by_copy:
            return part.keys[CLUSTER][None]
        copies = np.rint(part.rows.frequencies / part.rows.survey_weights)
        return np.array([part.keys[CLUSTER], copies.astype(np.uint64)])

    def squares(self, clusters: Iterable[Totals]) -> Iterator[Squares]:
        """Yield the parts of the variance of a total, given the clusters' totals t.

        A stratum of m clusters adds m / (m - 1) times the sum of t t', less T T' / (m - 1) for its
        own total T. A cluster that has no rows in the fit counts in m alone.
        """
        sizes, of_strata = self.sizes, None
        for batch in clusters:
            h, count = _stratum(batch.keys[0], len(sizes)), batch.keys.shape[1]
            copies = batch.keys[1] if self.by_copy else 1
            yield Squares(batch.values, sizes[h] / (sizes[h] - 1) / copies)
            members = sparse.csc_array(
                (np.ones(count), h, np.arange(count + 1)), (len(sizes), count)
            )
            added = members.tocsr() @ batch.values
            of_strata = added if of_strata is None else of_strata + added
        yield Squares(of_strata, -1 / np.maximum(sizes - 1, 1))

    def variance(self, clusters: Iterable[Totals]) -> Floats:
        """Return the covariance of some totals, given their dense totals in the clusters."""
        return np.sum([(t.T * a) @ t for t, a in self.squares(clusters)], axis=0)

    def variance_of_sum(self, parts: Partitioned[tuple[Part, Floats]]) -> Floats:
        """Return the covariance of the sums of some values, which are (values, rows) in a part."""
        keyed = parts.map(lambda pair: (self.keys(pair[0]), pair[1])).persist()
        width = keyed.first(lambda pair: len(pair[1]))
        return self.variance(by_group(keyed, keyed.map(lambda pair: pair[0]), _summed, width))


def cluster_codes(part: Part, count: int) -> Integers:
    """Return each row's group, when whole clusters are put at random into `count` groups."""
    return hash_array(part.keys[CLUSTER]) % np.uint64(count)


def with_cluster_folds(parts: Partitioned[Part], count: int, seed: int) -> Partitioned[Part]:
    """Give each row a fold that holds its whole cluster. Few clusters are shared out evenly."""

    def shuffled(part: Part) -> Integers:
        return hash_array(part.keys[CLUSTER] + np.uint64(seed))

    few = parts.reduce(
        lambda part: np.sort(pd.unique(shuffled(part)))[:_DEALT],
        lambda a, b: np.union1d(a, b)[:_DEALT],
    )

    def with_fold(part: Part) -> Part:
        place = shuffled(part) if len(few) == _DEALT else np.searchsorted(few, shuffled(part))
        return replace(part, keys={**part.keys, "fold": place % count})

    return parts.map(with_fold).cached()


def _summed(part: tuple[Integers, Floats], rows: Integers, members: Sparse) -> Floats:
    return members @ part[1][:, rows].T


def surveyed(
    spec: Specification, observed: Observations, model_frame: ModelFrame
) -> tuple[SurveyDesign, ModelFrame]:
    """Return the design, and the rows with their weights and the keys of their clusters."""
    assert spec.survey is not None and model_frame.table is not None
    survey, names = spec.survey, spec.survey.columns
    by_copy = bool(spec.frequency and not survey.cluster)
    mean, effect = _weight_moments(model_frame, observed.nobs)
    if spec.random_terms and effect > 1 + 1e-12:
        raise InputError(
            "Random effects need a weight for each level and another for each row within it, and "
            "one survey weight for each row would bias their variances. Leave the random terms "
            "out: the design's errors allow for the clusters."
        )
    read = model_frame.columns(names, levels=False) if names else model_frame.parts.map(_no_columns)
    used = read.zip(model_frame.parts, partial(_units, survey, by_copy)).persist()
    every = used
    if observed.dropped.total:
        counts = spec.frequency.columns if spec.frequency and by_copy else []
        table = with_codes(model_frame.table, names)
        given = columns_of(table, [*dict.fromkeys(names + counts)] or spec.columns[:1], False)
        every = given.map(partial(_all_units, spec, observed.fitter.state, by_copy)).persist()
    strata = every.reduce(lambda units: np.sort(pd.unique(units.strata)), np.union1d)
    in_fit = _cluster_counts(strata, used)
    sizes = in_fit if every is used else _cluster_counts(strata, every)
    if (lone := (sizes == 1) & (in_fit > 0)).any():
        raise _lone_cluster(survey, model_frame, strata[lone])
    design = SurveyDesign(
        sizes, round(in_fit.sum()), int(np.count_nonzero(in_fit)), by_copy, mean, effect
    )
    model_frame = model_frame.changed(design.weighted)
    parts = model_frame.parts.zip(used, partial(_with_keys, strata))
    return design, replace(model_frame, parts=parts.cached())


class _Units(NamedTuple):
    """The keys of some rows' strata and clusters."""

    strata: Integers
    clusters: Integers | None  # None if each row is one
    copies: Floats | None = None

    def packed(self, strata: Integers, start: int = 0) -> Integers:
        """Return one key for both, so that a cluster's label means nothing outside its stratum."""
        h = np.searchsorted(strata, self.strata).astype(np.uint64)
        if self.clusters is None:
            return np.arange(start, start + len(h), dtype=np.uint64) << _bits(len(strata)) | h
        return hash_array(self.clusters) << _bits(len(strata)) | h


def _bits(strata: int) -> np.uint64:
    return np.uint64((strata - 1).bit_length())


def _stratum(keys: Integers, strata: int) -> Integers:
    return (keys & ((np.uint64(1) << _bits(strata)) - np.uint64(1))).astype(np.intp)


def _no_columns(part: Part) -> Columns:
    return Columns({}, part.index)


def _units(survey: Survey, by_copy: bool, data: Columns, part: Part | None) -> _Units:
    return _Units(
        keys_of(survey.strata, "strata", data) if survey.strata else np.zeros(len(data), np.uint64),
        keys_of(survey.cluster, "cluster", data) if survey.cluster else None,
        part.rows.frequency if part and by_copy else None,
    )


def _all_units(spec: Specification, state: State, by_copy: bool, data: Columns) -> _Units:
    """Return the units of all the rows whose place in the design is known."""
    assert spec.survey is not None
    if spec.survey.columns or by_copy:
        data = data.take(data.complete()[0])
    units = _units(spec.survey, by_copy, data, None)
    if spec.frequency and by_copy and len(data):
        copies = Evaluator(data, state).numbers(spec.frequency, "frequency").values
        return units._replace(copies=np.rint(np.maximum(copies, 0)))
    return units


def _with_keys(strata: Integers, part: Part, units: _Units) -> Part:
    return replace(part, keys={**part.keys, CLUSTER: units.packed(strata, part.start)})


def _cluster_counts(strata: Integers, units: Partitioned[_Units]) -> Floats:
    """Return the number of clusters in each stratum."""
    count = len(strata)
    if units.first(lambda part: part.clusters is None):
        return units.sum(
            lambda part: (
                np.bincount(np.searchsorted(strata, part.strata), part.copies, count) * 1.0,
            )
        )[0]
    keys = units.map(lambda part: pd.unique(part.packed(strata))).cached()
    found = by_group(keys, keys, lambda part, rows, members: np.empty((members.shape[0], 0)), 1)
    return np.sum([np.bincount(_stratum(x.keys[0], count), None, count) for x in found], 0, float)


def _weight_moments(model_frame: ModelFrame, nobs: int) -> tuple[float, float]:
    """Return the weights' mean and Kish's effect. Weights that are all equal give exactly 1."""
    rows = model_frame.encoded.map(lambda pair: pair[1])
    largest = rows.reduce(lambda part: float(part.survey_weights.max()), max)

    def sums(part: Rows) -> tuple[float, float]:
        w = part.survey_weights / largest
        return (w * part.frequencies).sum(), (w**2 * part.frequencies).sum()

    total, squares = rows.sum(sums)
    return float(total / nobs * largest), float(nobs * squares / total**2)


def _lone_cluster(survey: Survey, model_frame: ModelFrame, lone: Integers) -> InputError:
    unit, name = "cluster" if survey.cluster else "row", survey.strata
    if name is None:
        return InputError(
            f"The survey has one cluster, and a variance needs two {unit}s. As its cluster, name "
            "the column of the units that were sampled first."
        )

    def labels(data: Columns) -> list[object]:
        rows = np.flatnonzero(keys_of(name, "strata", data) == lone[0])
        return [data.named[name].at(int(row)) for row in rows[:1]]

    found: list[object] = model_frame.columns([name], levels=False).reduce(labels, list.__add__)
    others = f", as have {len(lone) - 1:,} more" if len(lone) > 1 else ""
    return InputError(
        f"The stratum {shown(found[0])} of {shown(name)} has only one cluster"
        f"{'' if survey.cluster else ' (a row)'}{others}, so nothing shows its variance. Merge it "
        "with a similar stratum. To study part of a sample, keep the other rows with a weight of 0."
    )
