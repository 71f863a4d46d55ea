"""The standard deviations and correlations of random effects, with Wald's intervals."""

from __future__ import annotations

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.inference import wald
from glmkit.model.estimate import Estimate


class Component(NamedTuple):
    """A standard deviation, a correlation, or the residual standard deviation."""

    label: tuple[str, str]  # its group and its name
    group: int | None  # None for sigma
    effects: tuple[int, ...] = ()  # one of the group's columns, or two for a correlation


def sigma(estimate: Estimate) -> float:
    """Return a normal response's residual standard deviation, or NaN unless all rows share one."""
    family, spec = estimate.family, estimate.spec
    if family.is_normal and family.free_dispersion:
        return math.sqrt(estimate.dispersion)
    if not family.is_normal:
        return math.nan
    formula = spec.submodels.get("dispersion")
    shared = not formula or (formula.terms == ((),) and not (formula.offsets or formula.random))
    return math.exp(estimate.all_coef[-1] / 2) if shared else math.nan


def components(estimate: Estimate) -> list[Component]:
    terms, found = estimate.predictors.random, []
    assert terms is not None
    for g, group in enumerate(terms.layout.groups):
        name, names = terms.design.groupings[g].name, terms.names(g)
        found += [Component((name, f"sd({effect})"), g, (a,)) for a, effect in enumerate(names)]
        for block in group.blocks:
            for a, b in combinations(range(block.start, block.stop), 2):
                found.append(Component((name, f"cor({names[a]}, {names[b]})"), g, (a, b)))
    if estimate.family.is_normal and estimate.family.free_dispersion:
        found.append(Component(("Residual", "sigma"), None))
    return found


def labelled(rows: object, found: list[Component], columns: list[str]) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples([x.label for x in found], names=["group", "parameter"])
    return pd.DataFrame(np.array(rows, float), index, columns)


@np.errstate(all="ignore")
def table(estimate: Estimate, level: float) -> pd.DataFrame:
    """Return estimate, se, lower and upper, from errors of log sd and atanh(correlation).

    An estimate on the boundary is not normally distributed, and so has none of the last three.
    """
    critical, found, rows = wald.quantile(level, math.inf), components(estimate), []
    for component in found:
        value, moves = _with_moves(estimate, component)
        se = float(np.linalg.norm(moves))
        margins = critical * np.array([-se, se])
        if len(component.effects) == 2:
            inside = abs(value) < 1
            limits = np.tanh(np.arctanh(value) + margins / (1 - value**2))
        else:
            inside, limits = value > 0, value * np.exp(margins / value)
        rows.append([value, se, *limits] if inside else [value, *[math.nan] * 3])
    return labelled(rows, found, ["estimate", "se", "lower", "upper"])


def _with_moves(estimate: Estimate, component: Component) -> tuple[np.float64, Floats]:
    """Return a component's estimate, and how it moves along each direction of uncertainty."""
    random, terms, g = estimate.random, estimate.predictors.random, component.group
    assert random is not None and terms is not None
    if g is None:
        value = np.sqrt(random.dispersion)
        return value, value * random.log_dispersion_errors / 2
    to_original = terms.to_original(g)[list(component.effects)]
    root, errors = to_original @ random.roots[g], to_original @ random.root_errors[g]
    sd = np.linalg.norm(root, axis=1)
    unit = root / sd[:, None]
    sd_moves = (errors * unit).sum(axis=-1)
    if len(sd) == 1:
        return sd[0], sd_moves[:, 0]
    turns = (errors - sd_moves[..., None] * unit) / sd[:, None]
    return np.round(unit[0] @ unit[1], 14), turns[:, 0] @ unit[1] + turns[:, 1] @ unit[0]
