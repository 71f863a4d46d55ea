"""Marginal means on the reference grid, their pairwise contrasts, and each predictor's curve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design.columns import Column, Numbers
from glmkit.errors import InputError, shown, unknown
from glmkit.inference import grid, intervals, multiplicity, wald
from glmkit.inference.effects import jacobian, smearing_error
from glmkit.model.estimate import Estimate
from glmkit.model.prediction import Wanted, on_encoded
from glmkit.model.training import Part, Training

_SCALES = ("response", "link", "ratio")
_CURVE_POINTS = 100


@dataclass(frozen=True, eq=False)
class Means:
    estimate: Estimate
    reference: grid.Grid
    name: str
    chosen: Column  # the values of that column,
    labels: list[Any]  # and their names

    @classmethod
    def of(
        cls, estimate: Estimate, training: Training, factor: str, at: Mapping[str, object] | None
    ) -> Means:
        known = grid.inputs(estimate, training)
        if not isinstance(at, Mapping | None):
            raise InputError(f'at must be a dict such as {{"age": 40}}, not {shown(at)}.')
        own = known[name := grid.named(estimate, known, factor)]
        if own.levels is None:
            raise InputError(
                f"{shown(name)} is a number in this model, and has no levels. For its slope use "
                f"effects(); to make it a factor, write C({name}) in the formula."
            )
        return cls(
            estimate, grid.Grid.of(estimate, training, known, at or {}), name, own.levels, own.names
        )

    @np.errstate(all="ignore")
    def table(self, scale: str, level: float) -> pd.DataFrame:
        estimate, on_link = self.estimate, _is_link(scale, allowed=_SCALES[:2])
        wanted = Wanted(cov=True, link=on_link, robust=True)
        rows = on_encoded(estimate, *self.reference.along(self.name, self.chosen), wanted)
        value = rows.eta if on_link else estimate.mean(rows.eta)
        rest = (intervals.of_predictors if on_link else intervals.of_mean)(estimate, rows, level)
        parts = np.reshape([value, *rest], (4, -1, len(self.labels)))
        columns = ["estimate", "se", "lower", "upper"]
        return self._labelled(
            [pd.DataFrame(part.T, columns=columns) for part in parts.swapaxes(0, 1)],
            self.labels,
            on_link,
        )

    @np.errstate(all="ignore")
    def pairs(self, scale: str, adjust: str, level: float) -> pd.DataFrame:
        """Each level less each later one. For classes or shares, each is adjusted on its own."""
        estimate, on_link, ratio = self.estimate, _is_link(scale), wald.ratio_name(self.estimate)
        if adjust not in multiplicity.METHODS:
            raise unknown("adjustment", str(adjust), multiplicity.METHODS)
        if scale == "ratio" and not ratio.endswith("ratio"):
            raise InputError(
                f"The {estimate.family.link.name} link of this {estimate.family.name} fit gives no "
                'ratios. Use scale="response" or scale="link".'
            )
        z, offsets = self.reference.along(self.name, self.chosen)
        eta = on_encoded(estimate, z, offsets, Wanted(link=on_link)).eta
        spreads = np.array(
            [z.sparse() @ root for root in estimate.predictors.in_z(estimate.error_root)]
        )
        values, finite = eta, np.isfinite(eta)
        if not on_link:
            values = np.atleast_2d(estimate.mean(eta))
            spreads = np.einsum("kcl,klr->clr", jacobian(estimate, eta), spreads)
            finite = np.isfinite(
                self.table(scale, level)["se"].to_numpy().reshape(len(self.labels), -1).T
            )
        (i, j), tables = np.triu_indices(len(self.labels), 1), []
        for value, spread, known in zip(values, spreads, finite, strict=True):
            spread = spread - spread[known.argmax()]  # what all levels share would only cost digits
            cov = np.where(np.outer(known, known), spread @ spread.T, np.nan)
            gap, se = value[i] - value[j], np.sqrt(cov[i, i] + cov[j, j] - 2 * cov[i, j])
            se = se if on_link else np.hypot(se, gap * smearing_error(estimate))
            table = wald.z_table(estimate, gap, se, level)
            p, critical = multiplicity.adjusted(
                adjust, table["statistic"].to_numpy(), int(known.sum()), estimate.df_tests, level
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
        return wald.exponentiated(table, ratio) if scale == "ratio" else table

    def _labelled(
        self, tables: list[pd.DataFrame], labels: list[Any], on_link: bool
    ) -> pd.DataFrame:
        """One table for each component of the mean, or for each predictor."""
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


def _is_link(scale: str, allowed: tuple[str, ...] = _SCALES) -> bool:
    if scale not in allowed:
        raise unknown("scale", str(scale), allowed)
    return scale != "response"


@dataclass(frozen=True, eq=False)
class Curve:
    """The marginal mean along one predictor."""

    table: pd.DataFrame
    observed: Floats | None  # some of its values, or None if the table is by level


def curves(estimate: Estimate, training: Training, level: float = 0.95) -> dict[str, Curve]:
    known, found = grid.inputs(estimate, training), {}
    if not known:
        raise InputError("This model has no predictors, and so no effects to draw. Add a term.")
    reference = grid.Grid.of(estimate, training, known, {})
    for name, each in known.items():
        chosen, labels, observed = each.levels, each.names, None
        if chosen is None:
            assert isinstance(each.column, Numbers)
            observed = np.concatenate(
                training.parts.collect(partial(_some, name, 1 + len(training) // 500))
            )
            chosen = Numbers.of(np.linspace(each.column.low, each.column.high, _CURVE_POINTS))
            labels = chosen.values.tolist()
        found[name] = Curve(
            Means(grid.concerning(estimate, name), reference, name, chosen, labels).table(
                "response", level
            ),
            observed,
        )
    return found


def _some(name: str, step: int, part: Part) -> Floats:
    return cast(Numbers, part.data.named[name]).values[-part.start % step :: step].copy()
