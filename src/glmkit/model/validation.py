"""Choose the strength of an elastic net by cross-validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.errors import ConvergenceError, InputError, counted
from glmkit.families.base import Family
from glmkit.model.penalty import ElasticNet
from glmkit.solver.net import PATH, Net
from glmkit.solver.objective import Objective
from glmkit.sources.base import Rows, Source


def folds(family: Family, rows: Rows, asked: ElasticNet) -> Iterator[tuple[Floats, Floats]]:
    """For each fold, how many copies of each row are fitted, and how many are held out."""
    every = rows.count
    count, rng = asked.folds, np.random.default_rng(asked.seed)
    if count > (copies := int(every.sum())):
        raise InputError(f"{counted(copies)} cannot make {count} folds. Ask for fewer folds.")
    if every.max() == 1:
        order = rng.permutation(copies)
        if family.support.discrete and family.response != "number":  # share out each class
            order = order[np.argsort(rows.y[order], kind="stable")]
        fold = np.argsort(order) % count
        yield from ((1.0 * (fold != k), 1.0 * (fold == k)) for k in range(count))
        return
    left = every
    for remaining in range(count, 0, -1):
        out = rng.binomial(left.astype(int), 1 / remaining).astype(float)
        left = left - out
        if 0 < out.sum() < copies:
            yield every - out, out


def deviances(
    objective: Objective,
    net_on: Callable[[Source], Net],
    splits: Iterable[tuple[Floats, Floats]],
    alphas: Floats,
    start: Floats,
) -> pd.DataFrame:
    """The held-out deviance of a unit of weight, at each penalty that every fold reached."""
    source, losses = objective.source, []
    weights: list[float] = []
    for fitted, out in splits:
        test = replace(objective, source=_counted(source, out).take(lambda b: b.rows.count > 0))
        weights += test.source.sum(lambda block: (block.weighted(np.ones(len(block))).sum(),))
        minima = net_on(_counted(source, fitted)).path(alphas, start, PATH)
        losses.append([2 * test.at(theta).loss / weights[-1] for theta in minima])
    if not (reached := min(map(len, losses), default=0)):
        raise ConvergenceError("Some fold has no fit. Use fewer folds, or give alpha.")
    table = np.nan_to_num([fold[:reached] for fold in losses], nan=np.inf, posinf=np.inf)
    mean = np.average(table, axis=0, weights=weights)
    se = np.sqrt(np.average((table - mean) ** 2, axis=0, weights=weights) / (len(table) - 1))
    return pd.DataFrame({"deviance": mean, "se": se}, pd.Index(alphas[:reached], name="alpha"))


def _counted(source: Source, copies: Floats) -> Source:
    return source.amended(lambda b: replace(b.rows, frequency=copies[b.start : b.start + len(b)]))


def choice(cv: pd.DataFrame, rule: str) -> float:
    best = cv.iloc[int(cv["deviance"].argmin())]
    bound = best["deviance"] + (np.nan_to_num(best["se"]) if rule == "1se" else 0)
    return float(cv.index[cv["deviance"] <= bound][0])
