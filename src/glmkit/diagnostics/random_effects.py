"""Tests of a mixed model's random part, on one draw of its effects from their posterior.

If the model is right, the drawn effects are a normal sample that is unrelated to the predictors,
and the errors given them are independent.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers
from glmkit.design.groups import Grouping
from glmkit.diagnostics.bootstrap import MANY
from glmkit.diagnostics.dependence import PairedErrors
from glmkit.diagnostics.fitted_rows import FittedRows
from glmkit.diagnostics.mean import can_bend, curve_advice
from glmkit.diagnostics.moment_functions import MomentFunctions
from glmkit.diagnostics.runner import CheckContext, CheckCoroutine
from glmkit.diagnostics.score_statistic import Finding, Test, from_log_p
from glmkit.diagnostics.variables import Variable
from glmkit.errors import shown
from glmkit.execution.base import Sums
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import refit, transform_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.mixed import given_effects

CHECKS = ("normality", "slopes", "confounding")
_LEAST_LEVELS = 10
_MOST_COLUMNS = 24  # of the predictors
_INDICATORS = 3  # of a factor's commonest levels
_CONSTANT = 1e-9  # a share of a column's variance that is only rounding
_SMALL = 0.1  # as a correlation


def conditional_model(drawn: Estimate, model_frame: ModelFrame) -> tuple[Estimate, ModelFrame]:
    """Return the fit in which the drawn effects are an offset, and its rows keyed by level."""
    plain, given = given_effects(drawn, model_frame)
    given = replace(given, parts=given.parts.zip(model_frame.parts, _with_levels).cached())
    # Any transform is held as it is, since the effects are on its scale.
    plain = replace(
        refit(replace(plain, spec=replace(drawn.spec, left=None)), given), spec=drawn.spec
    )
    if drawn.transform:
        original = given.changed(lambda raw, rows: (raw, replace(rows, y=drawn.responses(rows))))
        plain = replace(plain, transform=transform_of(plain, drawn.transform.curve, original))
    return plain, given


def _with_levels(part: Part, mixed: Part) -> Part:
    assert mixed.raw.groups is not None
    levels = {f"level {g}": codes for g, codes in enumerate(mixed.raw.groups.codes)}
    return replace(part, keys=part.keys | levels)


class _Effect(NamedTuple):
    """One effect of every level of a group."""

    g: int
    name: str
    values: Floats  # (samples, levels): the draw, and then any replicates
    shifts_mean: bool  # whether it is an intercept in the formula of the mean


class _Column(NamedTuple):
    """A numeric predictor about its mean, or the indicator of one of a factor's levels."""

    x: Variable
    at: float  # that mean, or the number of that level

    def on(self, cases: FittedRows) -> Floats:
        values = self.x.source(cases)
        return values - self.at if self.x.levels is None else 1.0 * (values == self.at)


class _ByLevel(NamedTuple):
    """A column's summary in the levels of one group."""

    g: int
    column: _Column
    sizes: Floats
    means: Floats
    within: float  # the share of its variance that lies within the levels


@dataclass(frozen=True, eq=False)
class _TwoSided:
    """A statistic that is standard normal in each sample, and that either sign counts against."""

    signed: Floats

    @cached_property
    def z(self) -> Floats:
        return from_log_p(math.log(2) + special.log_ndtr(-np.abs(np.nan_to_num(self.signed))))

    @property
    def robust(self) -> float:
        return float(self.z[0])

    def centred(self, rank: float, rows: float, share: float) -> _TwoSided:
        return self  # it has no replicates unless they are many


class RandomChecks:
    def __init__(self, drawn: Estimate, context: CheckContext, rng: np.random.Generator) -> None:
        terms, random = drawn.predictors.random, drawn.random
        assert terms is not None and random is not None
        self._terms, self._context = terms, context
        self._effects: list[_Effect] = []
        replicates = context.moments.count - 1 if context.moments.count >= MANY else 0
        for g, draws in enumerate(random.layout.by_group(random.modes)):
            columns = random.layout.groups[g].columns
            for name, column, values in zip(terms.names(g), columns, draws, strict=True):
                if len(values) >= _LEAST_LEVELS and values.any():
                    values = np.vstack([values, rng.standard_normal((replicates, len(values)))])
                    of_mean = terms.roles[column.predictor].formula == "mean"
                    self._effects.append(_Effect(g, name, values, of_mean and column.slope < 0))

    def normality(self) -> list[Test] | str:
        """Return D'Agostino's test of skewness, and Anscombe and Glynn's of kurtosis."""
        from scipy import stats  # slow to import

        tests = [
            Test(share, _TwoSided(test(x.values, axis=1).statistic), partial(self._shape, x))
            for x in self._effects
            for share, test in ((0.6, stats.skewtest), (0.4, stats.kurtosistest))
        ]
        return tests or f"no group with {_LEAST_LEVELS} or more levels has effects that vary"

    def slopes(self) -> CheckCoroutine[list[Test] | str]:
        """Test whether a level's errors share a trend along a predictor that has no slope there."""
        candidates = [
            each
            for each in self._by_level
            if each.within > _CONSTANT and not self._has_slope(each.g, each.column.x)
        ]
        if not candidates:
            return "no predictor that varies within the levels lacks a random slope"
        sums = yield partial(_trend_sums, self._context.moments.error_sizes, candidates)
        tests = []
        for each, *samples in zip(candidates, *sums, strict=True):
            pairs = PairedErrors(*np.hstack([PairedErrors.terms(*powers) for powers in samples]))
            tests.append(Test(1.0, pairs.statistic(), partial(self._slope, each, pairs.inflation)))
        return tests

    def confounding(self) -> list[Test] | str:
        """Return Mundlak's test: are the intercepts correlated with a predictor's level means?"""
        tests = [
            Test(1.0, statistic, partial(self._confounder, each, r))
            for each in self._by_level
            if _CONSTANT < each.within < 1 - _CONSTANT
            for r, statistic in self._correlations(each, each.means)
        ]
        return tests or "no predictor varies both within and between enough levels"

    def curvature(self) -> list[Test]:
        """Return the tests of the predictors of whole levels, whose curves the effects absorb."""
        tests = []
        for each in self._by_level:
            x = each.column.x
            if each.within <= _CONSTANT and can_bend(self._context.cases, x, "mean"):
                line = np.vander(each.means / np.abs(each.means).max(), 2)
                bend = line[:, 0] ** 2 - line @ np.linalg.lstsq(line, line[:, 0] ** 2)[0]
                found = self._correlations(each, bend)
                tests += [Test(1.0, z, partial(self._curve, each, r)) for r, z in found]
        return tests

    @cached_property
    def _by_level(self) -> list[_ByLevel]:
        columns = [*_columns(self._context.cases)][:_MOST_COLUMNS]
        design = self._terms.design
        found: list[_ByLevel] = []
        groups = sorted({term.group for term in design.terms if term.formula == "mean"})
        levels = {g: len(design.groupings[g]) for g in groups}
        sums = self._context.sums(partial(_column_sums, columns, levels))[0] if columns else ()
        for g, (sizes, totals, squares) in zip(groups, sums, strict=False):
            for column, total, square in zip(columns, totals, squares, strict=True):
                means = total / np.maximum(sizes, 1)
                if (spread := square - total.sum() ** 2 / sizes.sum()) > 0:
                    found.append(
                        _ByLevel(g, column, sizes, means, (square - total @ means) / spread)
                    )
        return found

    def _has_slope(self, g: int, x: Variable) -> bool:
        return any(
            x.name in (variable.code, *variable.columns)
            for term in self._terms.design.terms
            if term.group == g and term.formula == "mean"
            for variable in term.design.variables
        )

    def _correlations(self, each: _ByLevel, x: Floats) -> Iterator[tuple[float, _TwoSided]]:
        """Yield the correlation of each of a group's intercepts with x, and Fisher's z for it."""
        if (seen := each.sizes > 0).sum() < _LEAST_LEVELS:
            return
        x = x[seen] - x[seen].mean()
        for effect in self._effects:
            if effect.g == each.g and effect.shifts_mean:
                b = effect.values[:, seen]
                r = b @ x / (len(x) * b.std(axis=1) * x.std())
                yield float(r[0]), _TwoSided(np.arctanh(r) * math.sqrt(len(x) - 3))

    def _grouping(self, g: int) -> Grouping:
        return self._terms.design.groupings[g]

    def _columns(self, g: int) -> tuple[str, ...]:
        return tuple(name for variable in self._grouping(g).variables for name in variable.columns)

    def _shape(self, effect: _Effect, fired: bool) -> Finding:
        grouping, b = self._grouping(effect.g), effect.values[0]
        z = (b - b.mean()) / b.std()
        skewness, kurtosis = np.mean(z**3), np.mean(z**4) - 3
        which = "" if len(self._terms.names(effect.g)) == 1 else f"{effect.name} "
        text = (
            f"the {which}effects of {grouping.name} have skewness {skewness:z.2f} and excess "
            f"kurtosis {kurtosis:z.2f}"
        )
        farthest = shown(grouping.labels.tolist()[int(np.abs(z).argmax())])
        advice = f"Look for a missing predictor that describes the levels of {grouping.name}"
        advice += f", and at the level {farthest}." if kurtosis > 0 else "."
        advice += ' fit.plot("random") shows their effects.'
        return Finding(
            text, bool(abs(skewness) > 0.25 or abs(kurtosis) > 0.5), advice, self._columns(effect.g)
        )

    def _slope(self, each: _ByLevel, inflation: float, fired: bool) -> Finding:
        grouping, x = self._grouping(each.g), each.column.x.name
        text = f"the effect of {x} hardly differs between the levels of {grouping.name}"
        if fired or inflation > 1.1:
            text = (
                f"the effect of {x} differs between the levels of {grouping.name}, making its "
                f"standard error about {math.sqrt(inflation):.1f} times too small"
            )
        code = ":".join(variable.code for variable in grouping.variables)
        advice, columns = f"Give {x} a random slope, as in ({x}|{code}).", self._columns(each.g)
        return Finding(text, inflation > 1.1, advice, each.column.x.columns + columns, term=x)

    def _confounder(self, each: _ByLevel, r: float, fired: bool) -> Finding:
        group, x = self._grouping(each.g).name, each.column.x
        name = x.name if x.levels is None else f"{x.name} = {shown(x.levels[int(each.column.at)])}"
        measure = f"{'mean' if x.levels is None else 'share'} of {name}"
        text = f"the effects of {group} have correlation {r:z.2f} with its levels' {measure}"
        advice = (
            f"Add the {measure} in each level of {group} as a predictor, which separates its "
            "effect within the levels from that between them."
        )
        return Finding(
            text, abs(r) > _SMALL, advice, x.columns + self._columns(each.g), term=x.name
        )

    def _curve(self, each: _ByLevel, r: float, fired: bool) -> Finding:
        group, x = self._grouping(each.g).name, each.column.x
        text = f"a curve along {x.name} explains {r * r:.0%} of the variance between {group} levels"
        advice = curve_advice(self._context.cases, x, "mean")
        return Finding(text, abs(r) > _SMALL, advice, x.columns, term=x.name, formula="mean")


def _columns(cases: FittedRows) -> Iterator[_Column]:
    for x in cases.variables:
        if "mean" in x.formulas and x.levels is None:
            yield _Column(x, cases.average(x.values))
        elif "mean" in x.formulas:
            common = x.commonest(_INDICATORS)
            yield from (_Column(x, k) for k in common[: 1 if len(common) == 2 else None])


def _levels(cases: FittedRows, g: int) -> Integers:
    codes: Integers = cases.on_rows(cases.part.keys[f"level {g}"])
    return codes


def _column_sums(columns: list[_Column], levels: dict[int, int], moments: MomentFunctions) -> Sums:
    """Return for each group its levels' sizes, their totals of each column, and sums of squares."""
    cases = moments.cases
    values = np.array([column.on(cases) for column in columns])

    def of_group(g: int) -> Sums:
        total = partial(np.bincount, _levels(cases, g), minlength=levels[g])
        totals = np.array([total(x * cases.count) for x in values])
        return total(cases.count), totals, values**2 @ cases.count

    return tuple(map(of_group, levels))


def _trend_sums(sizes: Floats, candidates: list[_ByLevel], moments: MomentFunctions) -> Sums:
    """Return the levels' sums of powers of each error times a column, centred in its level."""
    cases, errors = moments.cases, moments.errors / sizes[:, None, None]
    series = np.arange(math.prod(errors.shape[:2]))[:, None]

    def of(each: _ByLevel) -> Floats:
        codes, levels = _levels(cases, each.g), len(each.sizes)
        x, cells = each.column.x, (series * levels + codes).ravel()
        unit = 1.0 if x.levels is not None else np.ptp(x.values) or 1.0
        first = errors * (each.column.on(cases) - each.means[codes]) / unit
        second = first * first
        powers = (first, second, second * second, second * second * second)
        sums = [np.bincount(cells, (p * cases.count).ravel(), len(series) * levels) for p in powers]
        return np.reshape(sums, (4, *errors.shape[:2], levels))

    return tuple(map(of, candidates))
