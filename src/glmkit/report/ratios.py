"""The terms whose effects are a few ratios, as a table for a reader who does not think in logs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from glmkit.design.absorbed import is_absorbed
from glmkit.errors import InputError, counted
from glmkit.evaluation.groups import label
from glmkit.inference.term_grid import PER_UNIT, TermGrid, short_name
from glmkit.inference.term_parts import TermPart, term_parts
from glmkit.model.estimate import Estimate
from glmkit.report.evaluation import amount
from glmkit.report.term_data import ratio_of
from glmkit.report.text import number

SIDES = "<<>>>>"
_TERMS, _LEVELS = 60, 30


@np.errstate(all="ignore")
def rows(estimate: Estimate) -> list[list[str]]:
    """Return a heading and a row for each level or unit, or nothing if there are no ratios."""
    parts = [p for p in term_parts(estimate) if p.variables and not is_absorbed(p.terms[0])]
    alone = Counter(map(_lone_column, parts))
    found: list[list[str]] = []
    for part in [p for p in parts if ratio_of(p) and not p.is_curve][:_TERMS]:
        try:
            grid = TermGrid.of(part, lambda low, high, axes: np.array([low, high]), {})
        except InputError:  # it has too many levels to list
            continue
        # The slope of x is no effect of x if the model also has I(x**2).
        in_a_curve = (column := _lone_column(part)) and alone[column] > 1
        if all(axis.x is None for axis in grid.axes) and not (in_a_curve and _is_slope(grid)):
            found += _of_term(grid)
    size = "exposure" if estimate.spec.exposure else "weight" if _weighs(estimate) else "rows"
    return [["term", "level", size, "ratio", "95% interval", "change"], *found] if found else []


def _lone_column(part: TermPart) -> tuple[int, str] | None:
    """Return the predictor and the column of a term that is a function of one number."""
    columns = {name for variable in part.variables for name in variable.columns}
    of_factor = any(variable.text in part.design.factors for variable in part.variables)
    return (part.predictor, *columns) if len(columns) == 1 and not of_factor else None  # type: ignore[return-value]


def _is_slope(grid: TermGrid) -> bool:
    return grid.levels == [PER_UNIT] and grid.part.variables[0].is_column


def _weighs(estimate: Estimate) -> bool:
    return any((estimate.spec.weights, estimate.spec.trials, estimate.spec.survey_weights))


def _of_term(grid: TermGrid) -> Iterator[list[str]]:
    values, levels, name = grid.values(), grid.levels, short_name(grid.part)
    exposure = np.broadcast_to(grid.exposure, len(levels))
    is_reference = np.asarray(abs(grid.functionals).sum(axis=1) == 0)
    listed = np.flatnonzero(~is_reference | (len(grid.axes) == 1))
    shown = np.sort(listed[np.argsort(-exposure[listed], kind="stable")[:_LEVELS]])
    logs = np.array([values.estimate, *values.limits(0.95)])
    for k in shown:
        size = "" if math.isnan(exposure[k]) else amount(exposure[k])
        cells = ["1", "reference", ""] if is_reference[k] else _cells(*logs[:, k])
        yield [name if k == shown[0] else "", label(levels[k]), size, *cells]
    if len(listed) > len(shown):
        yield ["", f"and {counted(len(listed) - len(shown), 'more level')}"]


def _cells(log: float, low: float, high: float) -> list[str]:
    if math.isnan(log):
        return ["not estimable"]
    size = np.nanmax(np.abs([log, low, high]))
    digits = int(np.clip(1 - np.floor(np.log10(size)), 3, 12))  # to show a small change per unit
    ratio, *limits = (
        f"{x:.{digits}f}" if 0.01 < x < 100 else number(x) for x in np.exp([log, low, high])
    )
    change = 100 * np.expm1(log)
    percent = f"{change:+z.{digits - 2}f}%" if change < 1e4 else ""
    return [ratio, "" if math.isnan(low) else " to ".join(limits), percent]
