"""Expectations of functions of each row's predictors, over normal effects that are added to them.

Each row's rule depends on that row alone, so a result does not change with the rows beside it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from glmkit.arrays import Floats, Integers, runs

_CHUNK = 1 << 16  # nodes times rows, evaluated at a time
_MOST_NODES = 1 << 12  # of a product rule, past which Sobol's points take its place
_SIZES = np.array([0, *2 ** np.arange(-3, 4.1, 0.5)])  # a standard deviation is rounded up to one


class Rule(NamedTuple):
    """Nodes and weights for standard normal variables."""

    nodes: Floats  # (variables, nodes)
    weights: Floats


def lower_roots(cov: Floats) -> Floats:
    """Return each row's Cholesky factor, (K, K, rows), less the columns that no row needs.

    The first column always stays, and it alone moves the first predictor.
    """
    left, columns = np.nan_to_num(cov), []
    for k in range(len(cov)):
        kept = left[k, k] > 1e-12 * cov[k, k]
        if k == 0 or kept.any():
            columns.append(column := left[k] * kept / np.sqrt(np.where(kept, left[k, k], 1)))
            left = left - column * column[:, None]
    return np.stack(columns, axis=1)


def size_classes(sd: Floats) -> Integers:
    """Classify standard deviations, which are in units over which the function curves."""
    return np.minimum(_SIZES.searchsorted(np.nan_to_num(sd)), len(_SIZES) - 1)


@lru_cache(256)
def rule(classes: tuple[int, ...], growth: float = 0.0, coarse: bool = False) -> Rule:
    """Return Gauss-Hermite's product rule, less its negligible nodes.

    The nodes are closer the larger the standard deviation is. They reach far enough for a function
    that grows as exp(growth sd z).
    """
    sizes = _SIZES[list(classes)]
    coarse = coarse or bool(np.count_nonzero(sizes) > 1)
    reach = (6 if coarse else 7.5) + growth * min(sizes.max(initial=0), 8)
    nodes, weights = np.empty((0, 1)), np.ones(1)
    for sd in sizes:
        count = 3 + 3 * sd + 6 * sd**2 if coarse else 5 + 8 * sd + 24 * sd**2
        z, w = special.roots_hermitenorm(math.ceil(count) if sd else 1)
        i, j = np.nonzero(np.add.outer((nodes**2).sum(axis=0), z**2) < reach**2)
        nodes, weights = np.vstack([nodes[:, i], z[j]]), weights[i] * w[j]
        if len(weights) > _MOST_NODES:
            return _sobol(len(sizes))
    return Rule(nodes, weights / weights.sum())


def batches(
    classes: Integers, nodes: Callable[[tuple[int, ...]], int]
) -> Iterator[tuple[tuple[int, ...], Integers]]:
    """Yield each distinct column of `classes`, with the rows that have it, a chunk at a time."""
    order = np.lexsort(classes)
    changes = np.flatnonzero(np.diff(classes[:, order]).any(axis=0)) + 1
    for rows in filter(len, np.split(order, changes)):
        key = tuple(classes[:, rows[0]].tolist())
        for run in runs(len(rows), _CHUNK // nodes(key)):
            yield key, rows[run]


def expectation(
    function: Callable[[Floats, Integers], Floats], roots: Floats, units: Floats, growth: float
) -> Floats:
    """Return each row's E f(L z), where z is standard normal.

    Args:
        function: Of effects, (K, m), and the numbers of the m rows that they are for.
        roots: Each row's L, from `lower_roots`.
        units: How far each predictor moves before the function curves, (K, rows).
        growth: As for `rule`.
    """
    classes = size_classes(np.abs(roots / units[:, None]).max(axis=0))
    first = np.arange(min(1, roots.shape[-1]))
    out = np.empty((*function(0 * roots[:, 0, first], first).shape[:-1], roots.shape[-1]))
    for key, rows in batches(classes, lambda key: len(rule(key, growth).weights)):
        nodes, weights = rule(key, growth)
        effects = (roots[..., rows].transpose(0, 2, 1) @ nodes).reshape(len(roots), -1)
        values = function(effects, rows.repeat(len(weights)))
        out[..., rows] = values.reshape(*values.shape[:-1], len(rows), -1) @ weights
    return out


def _sobol(dimension: int) -> Rule:
    """Return antithetic quasi-random points, with exactly the first three moments."""
    from scipy.stats import qmc  # slow to import

    z = special.ndtri(qmc.Sobol(dimension, rng=0).random(_MOST_NODES // 2) + 2.0**-31).T
    z = np.linalg.solve(np.linalg.cholesky(z @ z.T / z.shape[1]), z)
    return Rule(np.hstack([z, -z]), np.full(_MOST_NODES, 1 / _MOST_NODES))
