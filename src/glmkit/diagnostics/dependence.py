"""Tests of independence: serial correlation along time, and correlation within groups."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Integers, Sparse
from glmkit.design.expression import quoted
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.runner import CheckContext
from glmkit.diagnostics.runs import each_run
from glmkit.diagnostics.score_statistic import Finding, ScoreStatistic, Test
from glmkit.diagnostics.wording import literal
from glmkit.execution.base import Partitioned
from glmkit.execution.groups import by_group, count_groups
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.groups import keyed
from glmkit.model.specification import Specification

_LAGS = 12  # enough to meet a weekly or a monthly season
_PLOTTED_LAGS = 30


class _Errors(NamedTuple):
    e: Floats  # (components, samples, rows)
    copies: Floats
    keys: dict[str, Integers]


class PairedErrors(NamedTuple):
    """The sum of products over pairs of errors in a group, in each sample.

    Its cumulants are those given the errors' sizes.
    """

    total: Floats
    variance: Floats
    third: Floats
    squares: Floats  # the sum of the errors' squares

    @staticmethod
    def terms(first: Floats, second: Floats, fourth: Floats, sixth: Floats) -> Floats:
        """Return the fields, from sums of powers with the shape (components, samples, groups)."""
        cubes = second**3 - 3 * second * fourth + 2 * sixth
        return np.sum([first**2 - second, 2 * (second**2 - fourth), 8 * cubes, second], axis=(1, 3))

    def statistic(self) -> ScoreStatistic:
        both = (variance := self.variance + 1e-300)[:, None, None]
        skewness = np.nan_to_num(self.third / variance**1.5)
        return ScoreStatistic(self.total[:, None], both, both, 1, skewness)

    @property
    def inflation(self) -> float:
        """The variance of the groups' totals in the data, over that of independent errors."""
        return float(1 + max(self.total[0], 0) / (self.squares[0] + 1e-300))


def dependence(
    context: CheckContext, time: str | None, group: str | None, lagged: bool, clustered: bool
) -> list[Test] | str:
    """Return the tests. The flags say that robust errors allow for the time, and for the group."""
    if context.cases.estimate.survey:
        return "the survey's design allows for it"
    if time is None and group is None:
        return "give time or group to run it"
    spec = context.cases.estimate.spec
    modelled = group is not None and _has_intercepts(spec, group)
    if modelled and time is None:
        return f"the random effects of {group} allow for it"
    found = context.results(partial(_errors, context.moments.error_sizes))
    sets = [parts.map(_joined).cached() for parts in found]
    tests = []
    if group is not None and not modelled:
        tests += _within(sets, group, _advice_within(spec, group), clustered)
    if time is not None:
        serial = _serial(sets, time, group, _advice_along(context.cases.estimate, time, group))
        tests += [replace(t, allowed=lagged or (clustered and group != time)) for t in serial]
    return tests or "there are too few times, or no two rows in a group"


def _errors(sizes: Floats, moments: MomentFunctions) -> _Errors:
    cases = moments.cases
    keys = {role: cases.on_rows(key) for role, key in cases.part.keys.items()}
    return _Errors(moments.errors / sizes[:, None, None], cases.count, keys)


def _joined(runs: list[_Errors]) -> _Errors:
    e, copies, keys = zip(*runs, strict=True)
    joined = {role: np.concatenate([each[role] for each in keys]) for role in keys[0]}
    return _Errors(np.concatenate(e, axis=-1), np.concatenate(copies), joined)


def _cells(
    errors: Partitioned[_Errors], roles: list[str], powers: tuple[int, ...]
) -> Iterator[tuple[Integers, Floats, Floats]]:
    """Yield batches of cells in order: their keys, their sizes, and their sums of each power."""
    shape = (len(powers), *errors.first(lambda part: part.e.shape[:2]))

    def totals(part: _Errors, rows: Integers, members: Sparse) -> Floats:
        values = np.array([part.e[..., rows] ** k for k in powers]).reshape(math.prod(shape), -1)
        return members @ (np.vstack([np.ones(len(rows)), values]) * part.copies[rows]).T

    keys = errors.map(lambda part: np.array([part.keys[role] for role in roles]))
    for cells in by_group(errors, keys, totals, 1 + math.prod(shape)):
        yield cells.keys, cells.values[:, 0], cells.values[:, 1:].T.reshape(*shape, -1)


def _within(
    sets: list[Partitioned[_Errors]], name: str, advice: str, clustered: bool
) -> list[Test]:
    """Return the test of the sum of products over pairs in a group, given the residuals' sizes."""

    def sums(errors: Partitioned[_Errors]) -> Floats:
        found = []
        for _, sizes, powers in _cells(errors, ["group"], (1, 2, 4, 6)):
            pairs = (powers[1] * (sizes - 1)).sum(axis=(0, 2))
            counts = np.outer([len(sizes), (sizes >= 2).sum()], np.ones(len(pairs)))
            found.append([*PairedErrors.terms(*powers), pairs, *counts])
        return np.sum(found, axis=0)

    *terms, pairs, groups, plural = np.hstack([*map(sums, sets)])
    if groups[0] < 2 or not plural[0]:
        return []
    paired = PairedErrors(*terms)

    def explain(fired: bool) -> Finding:
        inflation = paired.inflation
        effect = f"correlation {paired.total[0] / pairs[0]:.2g} within {name}"
        if fired and not clustered:
            effect += f"; standard errors up to {math.sqrt(inflation):.1f} times too small"
        return Finding(effect, inflation > 1.1, advice, (name,))

    return [Test(1.0, paired.statistic(), explain, allowed=clustered)]


class _Lagged(NamedTuple):
    total: Floats  # of the products at each lag
    squares: Floats  # of those products
    pairs: Floats
    mean_square: Floats  # of each component of the errors

    @property
    def correlations(self) -> Floats:
        return self.total[0] / self.pairs / self.mean_square[:, 0].sum()


def _lagged(errors: Partitioned[_Errors], grouped: bool, lags: int = _LAGS) -> _Lagged:
    sums, pairs, squares, count = [], np.zeros(lags), [], 0
    recent: tuple[Integers, Floats] | None = None
    for keys, sizes, (e,) in _cells(errors, ["group", "time"] if grouped else ["time"], (1,)):
        e, series = e / np.sqrt(sizes), keys[0] if grouped else np.zeros_like(keys[0])
        squares.append((e**2).sum(axis=2))
        count, new = count + len(sizes), len(sizes)
        if recent:
            series, e = np.append(recent[0], series), np.concatenate([recent[1], e], axis=-1)
        by_lag = []
        for lag in range(1, lags + 1):
            later = np.arange(max(lag, len(series) - new), len(series))
            later = later[series[later] == series[later - lag]]
            products = e[..., later] * e[..., later - lag]
            by_lag.append([products.sum(axis=(0, 2)), (products**2).sum(axis=(0, 2))])
            pairs[lag - 1] += len(later)
        sums.append(by_lag)
        recent = series[-lags:], e[..., -lags:]
    total, squared = np.transpose(np.sum(sums, axis=0), (1, 2, 0))
    return _Lagged(total, squared, pairs, np.sum(squares, axis=0) / count)


def autocorrelations(
    estimate: Estimate, model_frame: ModelFrame, time: str, group: str | None
) -> tuple[Floats, Floats]:
    """Return the errors' correlation at each lag from 1, and its standard error under none."""

    def errors(cases: FittedRows) -> _Errors:
        return _errors(np.ones(1), MomentFunctions.of(cases))

    parts = keyed(model_frame, group=group, time=time).parts
    runs = parts.map(lambda part: list(each_run(estimate, errors, part))).persist()
    joined = runs.where(runs.collect(len)).map(_joined).cached()
    found = _lagged(joined, bool(group), _PLOTTED_LAGS)
    span = count_groups(joined.map(lambda part: part.keys["time"]))
    lags = min(int(np.cumprod(found.pairs >= 4).sum()), max(span // 2, 1))
    power = found.mean_square[:, 0]
    return found.correlations[:lags], np.sqrt(power @ power / found.pairs[:lags]) / power.sum()


def _serial(
    sets: list[Partitioned[_Errors]], name: str, group: str | None, advice: str
) -> list[Test]:
    """Return the autocorrelation tests. Rows that share a time in a group are pooled."""
    found = [_lagged(errors, bool(group)) for errors in sets]
    pairs = found[0].pairs
    span = count_groups(sets[0].map(lambda part: part.keys["time"]))
    if not (longest := min(int(np.cumprod(pairs >= 4).sum()), max(span // 4, 1))):
        return []
    total, squares = np.vstack([x.total for x in found]), np.vstack([x.squares for x in found])
    power = np.hstack([x.mean_square for x in found])
    modelled = np.outer((power**2).sum(axis=0), pairs)

    def statistic(lags: int) -> ScoreStatistic:
        # Neighbours' variances may move together, so the larger of two estimates is taken.
        larger = np.maximum(modelled, squares)[:, :lags, None] * np.eye(lags)
        return ScoreStatistic(total[:, :lags], larger, larger)

    def explain(lags: int, fired: bool) -> Finding:
        correlations = found[0].correlations[:lags]
        lag = int(np.abs(correlations).argmax())
        effect = f"correlation {correlations[lag]:.2f} at lag {lag + 1} along {name}"
        if group is not None:
            effect += f", within {group}"
        return Finding(
            effect, abs(correlations[lag]) > 0.05, advice, (name, group) if group else (name,)
        )

    shares = {longest: 0.3, 1: 0.7}
    return [Test(share, statistic(lags), partial(explain, lags)) for lags, share in shares.items()]


def _has_intercepts(spec: Specification, group: str) -> bool:
    """Tell whether each level of a column has a random intercept in the mean."""
    spellings = ([quoted(group)], [f"C({quoted(group)})"])
    return any(
        () in term.terms and [variable.code for variable in term.group] in spellings
        for term in spec.formula.random
    )


def _advice_within(spec: Specification, group: str) -> str:
    random, robust = f"(1|{quoted(group)})", f"fit.robust(cluster={literal(group)})"
    if spec.family.quasi:
        return f"Use {robust}."
    return f"Add + {random} to the formula{'' if spec.random_terms else f', or use {robust}'}."


def _advice_along(estimate: Estimate, time: str, group: str | None) -> str:
    spec, name = estimate.spec, quoted(time)
    smoothed = any(time in s.variables[0].columns for s in estimate.predictors.smooths)
    ways = ["Look for a missing season or event" if smoothed else "Model the trend or season"]
    if not (smoothed or spec.curve):
        ways[0] += f", as with s({name})"
    if group is not None and _has_intercepts(spec, group) and not _has_slope(spec, time):
        ways.append(f"give each level its own trend with ({name}|{quoted(group)})")
    elif group is not None and (not spec.random_terms or _has_intercepts(spec, group)):
        ways.append(f"use fit.robust(cluster={literal(group)})")
    elif not spec.random_terms:
        ways.append(f"use fit.robust(time={literal(time)})")
    return ", or ".join(ways) + "."


def _has_slope(spec: Specification, time: str) -> bool:
    slopes = (variable for each in spec.formula.random for term in each.terms for variable in term)
    return any(time in variable.columns for variable in slopes)
