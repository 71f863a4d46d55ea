"""Marginal means on the reference grid, and their pairwise contrasts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats, Sparse, runs, unit_scale
from glmkit.design import limits
from glmkit.design.columns import Numbers
from glmkit.design.matrix import GroupedRows, RawMatrix
from glmkit.errors import InputError, shown, unknown
from glmkit.families.links import LINKS, Link
from glmkit.inference import conditions, grid, intervals, multiplicity, wald
from glmkit.inference.changed_rows import jacobian
from glmkit.inference.conditions import Condition, held_value
from glmkit.inference.effects import smearing_error
from glmkit.inference.inputs import inputs_of, level_codes
from glmkit.model.averaging import AveragedMean
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed_prediction import averaged_cov, coefficient_errors
from glmkit.model.prediction import LinearPrediction, PredictOptions, on_raw

_SCALES = ("response", "link", "ratio")
_CHUNK_VALUES = 1 << 22
_AT_LIMIT = 1e-30  # a mean's slope, beside the largest


class _Gaps(NamedTuple):
    """Each of some quantities less each later one."""

    value: Floats
    se: Floats
    gradients: Floats  # of the quantities themselves, in the working coefficients


@dataclass(frozen=True, eq=False)
class Means:
    estimate: Estimate
    averaged: grid.Averaged
    name: str
    labels: list[Any]  # of the values of that input
    random: str = "marginal"  # or "zero"

    @classmethod
    def along(cls, reference: grid.Grid, name: str, values: list[Any] | None, random: str) -> Means:
        """Return the means at some values of an input, or by default at all its levels."""
        estimate, target, title = reference.estimate, reference.inputs[name], reference.title(name)
        column = reference.inputs[title]
        of_levels = values is None or (target.is_factor and set(values) <= set(target.names))
        if values and not (of_levels or column.is_factor):
            numbers = [cast(Numbers, held_value(title, column, x)).values for x in values]
            averaged = reference.along(title, Numbers.of(np.concatenate(numbers)))
            return cls(estimate, averaged, title, values, random)
        if target.levels is None:
            raise InputError(
                f"{shown(name)} is a number in this model, and has no levels. List its values, as "
                f"in at={{{shown(name)}: [1, 2]}}. For its slope use effects(); to make it a "
                f"factor, write C({name}) in the formula."
            )
        averaged = reference.along(name, target.levels)
        if values:
            codes = [level_codes(target.names, held_value(title, target, x)) for x in values]
            averaged = averaged.take(np.concatenate(codes))
        return cls(estimate, averaged, title, values or target.names, random)

    @np.errstate(all="ignore")
    def table(self, scale: str, level: float) -> pd.DataFrame:
        estimate, on_link = self.estimate, _is_link(scale, allowed=_SCALES[:2])
        rows = self._rows(on_link)
        value = rows.eta if on_link else self._mean(rows.eta)
        rest = (intervals.of_predictors if on_link else intervals.of_mean)(estimate, rows, level)
        parts = np.reshape([value, *rest], (4, -1, len(self.labels)))
        parts[:, np.isnan(parts[0])] = np.nan
        columns = ["estimate", "se", "lower", "upper"]
        tables = [pd.DataFrame(part.T, columns=columns) for part in parts.swapaxes(0, 1)]
        if estimate.shows_df:
            df = intervals.degrees_of_freedom(estimate, rows)
            for table in tables:
                table.insert(2, "df", np.where(np.isfinite(table["se"]), df, np.nan))
        return self._labelled(tables, self.labels, on_link)

    @np.errstate(all="ignore")
    def pairs(self, scale: str, adjust: str, level: float) -> pd.DataFrame:
        """Compare each level with each later one, adjusting within each class or share."""
        estimate, ratio = self.estimate, wald.main_ratio_name(self.estimate)
        # No one predictor is the mean of a two-part model, or one averaged over random effects.
        two_part = "zeros" in estimate.predictors.designs
        of_means = scale == "ratio" and bool(two_part or (self._groups and not estimate.transform))
        on_link = _is_link(scale) and not of_means
        if of_means and estimate.family.classes:
            raise InputError(
                "Averaged over the random effects, the odds of these classes no longer have one "
                'ratio for each coefficient. Use scale="response", or random="zero".'
            )
        link = LINKS["log"] if two_part else estimate.family.link
        if len(self.labels) > limits.COEFFICIENTS:
            raise InputError(
                f"{shown(self.name)} has {len(self.labels):,} levels, and all pairs are compared "
                f"only up to {limits.COEFFICIENTS:,}. Use test() for the pairs that matter."
            )
        if len(self.labels) < 2:
            raise InputError(f"Pairs need two values of {shown(self.name)}. List more in at.")
        if adjust not in multiplicity.METHODS:
            raise unknown("adjustment", str(adjust), multiplicity.METHODS)
        if scale == "ratio" and not ratio.endswith("ratio"):
            raise InputError(
                f"The {estimate.family.link.name} link of this {estimate.family.name} fit gives no "
                'ratios. Use scale="response" or scale="link".'
            )
        (i, j), tables = np.triu_indices(len(self.labels), 1), []
        gaps = self._link_gaps() if on_link else self._mean_gaps(link if of_means else None)
        for gap, se, gradients in gaps:
            tested, df = np.isfinite(se), None
            if estimate.has_satterthwaite:
                each = [estimate.df_of(x - gradients[k + 1 :]) for k, x in enumerate(gradients)]
                df = np.where(tested, np.concatenate(each), np.nan)
            table = wald.z_table(estimate, gap, se, level, df)
            if estimate.spec.survey:
                table.insert(3, "df", np.where(tested, estimate.df_tests, np.nan))
            tests = adjust, table["statistic"].to_numpy(), len(np.union1d(i[tested], j[tested]))
            p, critical = (
                multiplicity.adjusted(*tests, estimate.df_tests, level)
                if df is None
                else multiplicity.adjusted_by_pair(*tests, df, level)
            )
            tables.append(
                table.assign(p_value=p, lower=gap - critical * se, upper=gap + critical * se)
            )
        sign = "/" if scale == "ratio" else "-"
        table = self._labelled(
            tables,
            [f"{self.labels[a]} {sign} {self.labels[b]}" for a, b in zip(i, j, strict=True)],
            on_link,
        )
        table.attrs["adjust"] = adjust
        if scale != "ratio":
            return table
        return wald.exponentiated(table, "mean ratio" if two_part else ratio)

    def _link_gaps(self) -> Iterator[_Gaps]:
        """Yield each predictor's differences, which may be estimable where its values are not."""
        solution = self.estimate.solution
        for eta, x in zip(self._finite_eta(), self._functionals(), strict=True):
            gap = _differences(eta)
            if solution.separation or solution.aliased:
                change = _gradient_differences(x)
                if solution.separation:
                    gap += solution.separation.limits(change)
                if solution.aliased:
                    gap[solution.aliased.moves(change)] = np.nan
            se = wald.errors_of_differences(self.estimate, x)
            yield _Gaps(gap, np.where(np.isfinite(gap), se, np.nan), x)

    def _mean_gaps(self, link: Link | None) -> Iterator[_Gaps]:
        """Yield the differences of each component of the mean, or of its link, with their errors.

        Where the data leave a mean open, any solution stands in for it. A difference is then kept
        if no other solution would change it.
        """
        estimate, solution = self.estimate, self.estimate.solution
        eta = self._eta(estimate)
        open_ = np.isnan(eta).any(axis=0)
        eta = np.where(open_, self._finite_eta(), eta)
        slopes, x = jacobian(self._mean, eta), self._functionals()
        if estimate.random and self._groups:
            moves = self._mean.change(
                eta, estimate.random.prior_variance_errors(self._groups, len(eta))
            )
        spaces = [solution.aliased, solution.separation.free if solution.separation else None]
        for c, mean in enumerate(np.atleast_2d(self._mean(eta))):
            unit = link.slope(link(mean), mean) if link else 1
            gradients = np.einsum("kl,klp->lp", np.nan_to_num(slopes[:, c] / unit), x)
            gap = _differences(link(mean) if link else mean)
            se = wald.errors_of_differences(estimate, gradients)
            if self._groups:
                direct = _differences((moves[:, c] / unit).T)
                indirect = _differences(gradients @ coefficient_errors(estimate).T)
                se = np.sqrt(intervals.with_variance_errors(se**2, direct.T, indirect.T))
            if open_.any():
                change = _gradient_differences(gradients)
                for space in filter(None, spaces):
                    gap[space.moves(change)] = np.nan
            if solution.separation:  # a mean at its limit has no error
                moving = np.abs(slopes[:, c]).max(axis=0) > _AT_LIMIT * np.nanmax(np.abs(slopes))
                se += _differences(np.where(moving, 0, np.nan))
            se = np.hypot(np.where(np.isfinite(gap), se, np.nan), gap * smearing_error(estimate))
            yield _Gaps(gap, se, gradients)

    @cached_property
    def _groups(self) -> GroupedRows | None:
        """Z at each value, if there are random effects to average over."""
        terms = self.estimate.predictors.random
        return terms.as_new(self.averaged.slopes) if terms and self.random == "marginal" else None

    @cached_property
    def _mean(self) -> AveragedMean:
        return AveragedMean(self.estimate, averaged_cov(self.estimate, self._groups, False))

    def _rows(self, link: bool) -> LinearPrediction:
        estimate, eta = self.estimate, self._eta(self.estimate, link)
        if not estimate.random:
            return LinearPrediction(pd.RangeIndex(len(self.labels)), eta, self._covariance(link))
        raw = replace(RawMatrix.of(self.averaged.raw.toarray().T[1:]), groups=self._groups)
        wanted = PredictOptions(cov=True, link=link, robust=True, random=self.random)
        return replace(on_raw(estimate, raw, None, wanted), eta=eta, cov=self._covariance(link))

    def _eta(self, estimate: Estimate, link: bool = False) -> Floats:
        raw, offsets, wanted = self.averaged.raw, self.averaged.offsets, PredictOptions(link=link)
        found = [
            on_raw(estimate, RawMatrix.of(raw[run].toarray().T[1:]), offsets[:, run], wanted).eta
            for run in self._runs()
        ]
        return np.where(self.averaged.exists, np.hstack(found), np.nan)

    def _finite_eta(self) -> Floats:
        """Return eta at the solution as it was found, with no regard to aliasing or limits."""
        solution = replace(self.estimate.solution, aliased=None, separation=None)
        return self._eta(replace(self.estimate, solution=solution))

    def _covariance(self, link: bool) -> Floats:
        """Return the covariance of eta at each value, with shape (K, K, values).

        An average can span many levels of a large factor, whose robust errors are correlated.
        """
        estimate, found = self.estimate, []
        for run in self._runs():
            x = self._functionals(run)
            flat = x.reshape(-1, x.shape[-1])
            flat = flat @ estimate.predictors.gauge if link and estimate.predictors.cuts else flat
            root = estimate.reported_covariance.factor_of(flat).reshape(*x.shape[:2], -1)
            cov = np.einsum("jnr,knr->jkn", root, root)
            k, at = np.nonzero(np.isnan(wald.standard_errors(estimate, flat)).reshape(x.shape[:2]))
            cov[k, k, at] = np.nan
            found.append(cov)
        return np.concatenate(found, axis=-1)

    def _functionals(self, run: slice = slice(None)) -> Floats:
        """Return the gradient of eta in the coefficients, as (K, values, coefficients)."""
        predictors, raw = self.estimate.predictors, self.averaged.raw[run]
        units = np.eye(len(predictors.roles))
        return np.array([predictors.functionals(raw, unit).toarray() for unit in units])

    def _runs(self) -> list[slice]:
        predictors = self.estimate.predictors
        size = _CHUNK_VALUES // (len(predictors.roles) * len(predictors.names) + 1)
        return runs(len(self.labels), int(np.clip(size, 1, 256)))

    def _labelled(
        self, tables: list[pd.DataFrame], labels: list[Any], on_link: bool
    ) -> pd.DataFrame:
        """Join the tables of the components of the mean, or of the predictors."""
        parts = list(self.estimate.family.classes)
        if on_link:
            parts = [
                r.name for r in self.estimate.predictors.roles if r.formula == "mean" and r.name
            ]
        index = pd.Index(labels, name=self.name)
        if not parts:
            return tables[0].set_axis(index)
        by_level = np.stack(tables[: len(parts)], axis=1).reshape(len(index) * len(parts), -1)
        both = pd.MultiIndex.from_product([index, parts], names=[self.name, "class"])
        return pd.DataFrame(by_level, both, tables[0].columns)


def by_condition(
    estimate: Estimate,
    model_frame: ModelFrame,
    factor: str,
    by: Sequence[str],
    at: Mapping[str, object] | None,
    random: str,
) -> list[tuple[Condition, Means]]:
    """Return a factor's means at each combination of the levels of `by` and the lists in `at`."""
    single, several = conditions.split(at)
    known = inputs_of(estimate, model_frame)
    reference = grid.Grid.of(estimate, model_frame, known, [*single, *several])
    name = reference.named(factor)
    title = reference.title(name)
    values = several.pop(name, None) or several.pop(title, None)
    if name in single and reference.inputs[name].levels is None:
        values = [single[name]]
    within: dict[str, list[Any]] = {}
    for each in by:
        key = each if each in several or each in single else reference.named(each)
        if (other := reference.title(key)) == title:
            raise InputError(
                f"The means of {shown(title)} cannot be by itself. Leave it out of by."
            )
        given = [single[other]] if other in single else several.get(other) or several.get(key)
        if not (levels := given or reference.inputs[key].names):
            raise InputError(
                f"{shown(other)} is a number in this model, and has no levels for by. List its "
                f"values, as in at={{{shown(other)}: [1, 2]}}."
            )
        within[other if given and key not in several else key] = levels
    reference = reference.holding(single)
    return [
        (
            {reference.title(key): value for key, value in condition.items()},
            Means.along(reference.holding(condition), name, values, random),
        )
        for condition in conditions.crossed(within | several)
    ]


def _differences(x: Floats) -> Floats:
    i, j = np.triu_indices(len(x), 1)
    return x[i] - x[j]


def _gradient_differences(gradients: Floats) -> Sparse:
    """Return each row less each later one, with exact zeros where they agree to rounding."""
    unit, blocks = gradients * unit_scale(np.abs(gradients).max(initial=0)), []
    for i, row in enumerate(unit):
        change = row - unit[i + 1 :]
        blocks.append(sparse.csr_array(change * (np.abs(change) > 1e-8 * np.abs(row) + 1e-13)))
    return sparse.vstack(blocks, "csr")


def _is_link(scale: str, allowed: tuple[str, ...] = _SCALES) -> bool:
    if scale not in allowed:
        raise unknown("scale", str(scale), allowed)
    return scale != "response"
