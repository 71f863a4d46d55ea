"""What C(x, base=, missing=, lump=) learns from the rows: its levels, and the largest of them."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import TreatmentContrasts

from glmkit.arrays import Floats
from glmkit.design.columns import Labels
from glmkit.design.expression import Expression, unwrapped
from glmkit.design.factors import MISSING, OTHER, Categorical
from glmkit.design.functions import FACTORS
from glmkit.design.gaps import guarded
from glmkit.design.recoding import LARGEST, labels_of
from glmkit.design.spellings import positions
from glmkit.errors import listed, shown

_ROUNDING = 1 - 1e-10  # so that the order in which exposures were added decides nothing


@dataclass(frozen=True)
class LevelExposure:
    """The exposure of the levels that occur in some rows. Those of partitions add up."""

    totals: Counter[Any]
    order: list[Any] | None  # of all the levels, if that is the user's

    @classmethod
    def of(cls, labels: Labels, exposure: Floats | None) -> LevelExposure:
        levels = labels.levels.tolist()
        totals = np.bincount(labels.codes, exposure, len(levels)).tolist()
        found = Counter(dict(zip(levels, totals, strict=True)))
        return cls(+found, levels if labels.declared else None)

    def __add__(self, other: LevelExposure) -> LevelExposure:
        return replace(self, totals=self.totals + other.totals)


@dataclass(frozen=True)
class Regrouping:
    """A factor's levels as a model has them."""

    levels: tuple[Any, ...]
    lumped: bool  # every other value, whether rare or new, belongs to the level OTHER
    base: int | None  # the position of the largest, if that is the reference

    @classmethod
    def learn(cls, found: LevelExposure, options: Mapping[str, Any]) -> Regrouping:
        """Learn from the exposure of each level and the options of the call."""
        made, exposure = (OTHER, MISSING), found.totals
        given = [x for x in found.order or exposure if x not in made]
        order = [*(given if found.order else sorted(given)), *made]
        least = (options.get("lump") or 0) * _ROUNDING
        rare = [x for x in order if exposure.get(x, np.inf) < least]
        totals = {x: exposure[x] for x in order if exposure.get(x, -1) >= least}
        if rare:
            totals[OTHER] = totals.get(OTHER, 0) + sum(exposure[x] for x in rare)
        levels, base = tuple(x for x in order if x in totals), options.get("base")
        if base == LARGEST:
            sizes = np.array([totals[x] for x in levels])
            return cls(levels, bool(rare), int(np.argmax(sizes >= sizes.max() * _ROUNDING)))
        if base is not None and rare and positions([base], rare)[0] >= 0:
            raise ValueError(
                f"its base, {shown(base)}, is among the levels that are lumped, so choose one of "
                f"{listed(levels)}"
            )
        return cls(levels, bool(rare), None)

    def __call__(self, factor: Categorical) -> Categorical:
        labels, levels = labels_of(factor), list(self.levels)
        given = labels.levels.tolist()
        recode = positions(given, levels)
        if self.lumped:
            recode[recode < 0] = levels.index(OTHER)
        else:  # a new level keeps its name, by which it is then refused
            (new,) = np.nonzero(recode < 0)
            recode[new] = len(levels) + np.arange(len(new))
            levels += [given[k] for k in new]
        contrasts = factor.contrasts
        if self.base is not None:
            contrasts = TreatmentContrasts(levels[self.base])
        labels = Labels(recode[labels.codes], pd.Index(levels, dtype=object), True, labels.ordered)
        return replace(factor, labels=labels, contrasts=contrasts, levels=None)


def _keywords(node: ast.AST) -> dict[str | None, ast.expr]:
    match node:
        case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=keywords) if name in FACTORS:
            return {keyword.arg: keyword.value for keyword in keywords}
    return {}


def regroups(node: ast.AST) -> bool:
    """Tell whether this is a call that has a `Regrouping` to learn."""
    given = _keywords(node)
    largest = getattr(given.get("base"), "value", None) == LARGEST
    return largest or "lump" in given or "missing" in given


def unbounded(node: ast.AST) -> bool:
    """Tell whether this is a call of cut whose breaks are in brackets, and so have no ends."""
    match node:
        case ast.Call(func=ast.Name(id="cut"), args=[_, *others], keywords=keywords):
            breaks = [*others[:1], *(k.value for k in keywords if k.arg == "breaks")]
            return any(isinstance(each, ast.List | ast.Tuple) for each in breaks)
    return False


def merges(variable: Expression) -> bool:
    """Tell whether a variable has bands, lumps or gaps, whose levels are not values of a column."""
    calls = [*ast.walk(variable.tree)]
    return any(guarded(x) or unbounded(x) or "lump" in _keywords(x) for x in calls)


def short_name(variable: Expression) -> str:
    """Return what a factor's coefficients are named after, or nothing if that is its whole text."""
    node = unwrapped(variable.tree)
    if not (unbounded(node) or _keywords(node).keys() & {"base", "missing", "lump", "monotone"}):
        return ""
    while isinstance(node, ast.Call) and getattr(node.func, "id", "") in (*FACTORS, "cut"):
        node = node.args[0]
    return variable.part(node).text
