"""A model as a rating table: a base value, and what each level or value of each term does to it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.arrays import Floats
from glmkit.inference.term_grid import TermGrid, short_name
from glmkit.inference.term_parts import TermPart, Values, term_parts, values_of
from glmkit.inference.wald import SUBMODEL_RATIOS, main_ratio_name, ratio_name
from glmkit.model.estimate import Estimate

BASE = "base"
_STEPS = 20  # the most in a curve's grid; a surface has half as many each way
_WHOLE_STEPS = 100  # or else one for each whole number, as there is for each age


class _Rows(NamedTuple):
    term: str
    predictor: int
    levels: list[Any]
    values: Values
    exposure: Floats | float = math.nan


def relativities(estimate: Estimate, level: float) -> pd.DataFrame:
    """Return the columns term, level, exposure, estimate, lower and upper."""
    parts = list(term_parts(estimate))
    short = Counter(map(short_name, parts))
    found = [_of_term(p, short_name(p) if short[short_name(p)] == 1 else p.name) for p in parts]
    found += [*_of_cuts(estimate), *_of_groups(estimate)]
    as_ratios = main_ratio_name(estimate) != "exp(coefficient)"
    if as_ratios and estimate.transform and (factor := estimate.transform.smearing_factor):
        values = Values(np.log([factor]), np.full(1, np.nan), np.inf)
        found.append(_Rows("smearing", 0, [BASE], values))
    frames = [pd.DataFrame(columns=["term", "level", "exposure", "estimate", "lower", "upper"])]
    for term, k, levels, values, exposure in found:
        numbers = np.array([values.estimate, *values.limits(level)])
        if as_ratios or estimate.predictors.roles[k].formula in SUBMODEL_RATIOS:
            with np.errstate(over="ignore"):
                numbers = np.exp(numbers)
        columns = term, pd.Series(levels, dtype=object), exposure, *numbers
        frames.append(pd.DataFrame(dict(zip(frames[0], columns, strict=True))))
    scale = ratio_name(estimate).replace("exp(coefficient)", "difference")
    return pd.concat(frames[1:] or frames, ignore_index=True).rename_axis(columns=scale)


def _of_term(part: TermPart, name: str) -> _Rows:
    grid = TermGrid.of(part, _grid, {})
    levels = grid.levels if grid.axes else [BASE]
    return _Rows(name, part.predictor, levels, grid.values(), grid.exposure)


def _of_cuts(estimate: Estimate) -> Iterator[_Rows]:
    predictors = estimate.predictors
    for k, (role, part) in enumerate(zip(predictors.roles, predictors.parts, strict=True)):
        if role.formula is None and not role.hidden:
            functionals = sparse.csr_array(predictors.original())[part]
            yield _Rows(role.name, k, [BASE], values_of(estimate, functionals))


def _of_groups(estimate: Estimate) -> Iterator[_Rows]:
    """Yield each random effect in every level of its group. A slope's is for one unit."""
    terms, fitted = estimate.predictors.random, estimate.random
    if not (terms and fitted):
        return
    for g, (grouping, group) in enumerate(
        zip(terms.design.groupings, terms.layout.groups, strict=True)
    ):
        t, names = terms.to_original(g), terms.names(g)
        modes = t @ fitted.layout.by_group(fitted.modes)[g]
        se = np.sqrt(np.abs(np.einsum("ab,bcq,ac->aq", t, fitted.level_covariances[g], t)))
        for column, name, b, error in zip(group.columns, names, modes, se, strict=True):
            role = terms.roles[column.predictor].name
            prefix = f"{role}:" if role else ""
            effect = "1" if column.slope < 0 else name.removeprefix(prefix)
            term = f"{prefix}({effect}|{grouping.name})"
            yield _Rows(term, column.predictor, grouping.labels.tolist(), Values(b, error, np.inf))


def _grid(low: float, high: float, axes: int) -> Floats:
    """Return both ends of a range, and round numbers between them."""
    if not low < high:
        return np.array([low])
    steps = max(_STEPS // axes, 2)
    whole = low % 1 == high % 1 == 0 and _STEPS == steps <= high - low <= _WHOLE_STEPS
    digits = 0 if whole else math.floor(math.log10((high - low) / steps))
    sizes = np.array([1, 2, 5, 10]) * 10.0**digits
    step = 1.0 if whole else sizes[np.argmax(sizes * steps >= (high - low) * (1 - 1e-9))]
    inner = np.round(np.arange(math.ceil(low / step), high / step) * step, -digits) + 0.0
    return np.unique(np.clip([low, *inner, high], low, high))
