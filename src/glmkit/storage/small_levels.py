"""Blur what the sums over a level, or over a pair of levels, say about one or two rows.

Z'WZ holds those rows' slope columns and weights, and the sensitivity of the modes holds their fixed
predictors. Both are needed only for errors and intervals. The modes themselves are kept.
"""

from __future__ import annotations

import hashlib
from dataclasses import replace

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.families.likelihood import Curvature
from glmkit.mixed.effects import RandomEffects
from glmkit.mixed.layout import Layout
from glmkit.mixed.products import RandomMatrix
from glmkit.mixed.system import System
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import problem_of
from glmkit.model.frame import ModelFrame
from glmkit.model.mixed import located
from glmkit.model.random_terms import RandomTerms
from glmkit.solver.objective import eta_of
from glmkit.sources.base import Block, Source
from glmkit.storage.values import significant

_FEW = 2  # rows, which their sum and their sum of squares give back
_ROOT_NOISE = 0.15  # relative, in the square root of a row's weight
_SLOPE_NOISE = 0.3  # in standard deviations of a column with a random slope


@np.errstate(all="ignore")
def blurred(estimate: Estimate, model_frame: ModelFrame) -> RandomEffects | None:
    """Return the random effects as a model file may hold them: as they are, if nothing is small."""
    random, terms = estimate.random, estimate.predictors.random
    if not (random and terms):
        return None
    layout, model_frame = located(model_frame, terms)
    problem = problem_of(estimate, model_frame)
    counts, moments = problem.source.sum(lambda block: _counts_and_moments(layout, block))
    rows = np.split(counts, np.cumsum([pair.cells for pair in layout.pairs])[:-1])
    small = [count <= _FEW for count in rows]
    if not any(map(np.any, small)):
        return random
    equal_weights = estimate.family.least_squares and not estimate.spec.weights
    noise = _slope_noise(terms, moments)
    found = random
    if noise.any() or not equal_weights:
        limit = problem.at(estimate.solution).loss.source
        change = _gram_change(estimate, random, limit, small, noise, equal_weights)
        found = _with_gram_change(random, change, small)
    has_small_levels = any(map(np.any, small[: len(layout.groups)]))
    if has_small_levels and not np.isfinite(estimate.covariance.errors()).all():
        found = replace(found, sensitivity=np.zeros(found.sensitivity.shape))  # there are no errors
    elif has_small_levels:
        shift = _sensitivity_noise(estimate, found, rows)
        if found is random and estimate.predictors.designs["mean"].intercept:
            shift[0] = 0  # the intercept's sensitivity then only counts the rows
        if shift.any():
            found = replace(found, sensitivity=significant(found.sensitivity + shift, 8))
    return found if found is random else replace(found, blurred=True)


def _counts_and_moments(layout: Layout, block: Block) -> tuple[Floats, Floats]:
    """Return the rows in each level and cell, and the sums of 1, z and z^2 for each slope."""
    assert block.groups is not None
    pairs, z = zip(block.groups.codes, layout.pairs, strict=True), block.groups.values
    counts = [np.bincount(codes, block.rows.frequencies, pair.cells) for codes, pair in pairs]
    return np.concatenate(counts), np.array([(z**power).sum(axis=1) for power in range(3)])


def _slope_noise(terms: RandomTerms, moments: Floats) -> Floats:
    """Return the matrix that spreads standard noise over the slope columns.

    A column in several terms gets the same noise in each. The columns of factors get none.
    """
    names = [
        name if any(variable.text not in term.design.factors for variable in owner) else ""
        for term in terms.design.terms
        for name, owner in zip(term.design.names, term.design.owners, strict=True)
        if owner
    ]
    mean, square = moments[1:] / moments[0]
    same = np.array(names, str)[:, None] == np.array(sorted({*names} - {""}), str)
    return _SLOPE_NOISE * np.sqrt(np.abs(square - mean**2))[:, None] * same


def _gram_change(
    estimate: Estimate,
    random: RandomEffects,
    source: Source,
    small: list[Mask],
    slope_noise: Floats,
    equal_weights: bool,
) -> Floats:
    """Return the change in Z'WZ when the rows of the small levels and cells are given noise.

    Noise on the table itself would not leave it that of any rows, or even positive definite.
    """
    family, layout, modes = estimate.family, random.layout, random.modes
    coefficients = estimate.raw_coefficients
    count, dispersion = len(coefficients), random.dispersion

    def sums(block: Block) -> tuple[Floats]:
        assert block.groups is not None
        eta = eta_of(family, block, coefficients)
        eta = eta + RandomMatrix(layout, block.groups).matvec(modes, count)
        w = block.weighted(family.derivatives(block.rows.y, eta, Curvature.OBSERVED)[1])
        exposed = np.any([x[at] for x, at in zip(small, block.groups.codes, strict=True)], axis=0)
        w, rows = w[..., exposed] / dispersion, block.groups.take(exposed)
        rng = _generator(block.rows.y, eta)
        noise = slope_noise @ rng.standard_normal((slope_noise.shape[1], w.shape[-1]))
        spread = 0 if equal_weights else _ROOT_NOISE
        a = np.sqrt(1 - spread**2) * np.eye(count)[..., None]
        a = a + spread * rng.uniform(-1, 1, w.shape) * np.sqrt(3 / count)
        moved = RandomMatrix(layout, replace(rows, values=rows.values + noise))
        gram = moved.gram(np.einsum("ijn,jkn,lkn->iln", a, w, a))
        return (gram - RandomMatrix(layout, rows).gram(w),)

    change: Floats = source.sum(sums)[0]
    return change


def _with_gram_change(random: RandomEffects, change: Floats, small: list[Mask]) -> RandomEffects:
    """Return the effects with Z'WZ changed, but with the errors that the larger levels had."""
    layout, change = random.layout, np.nan_to_num(change)
    while not System.of(layout, random.roots, random.gram + change):
        change = change / 2  # only negative weights can bring this about
    gram = (random.gram + change) * random.dispersion
    for table, few in zip(layout.by_pair(gram), small, strict=True):
        table[..., few] = significant(table[..., few], 6)  # to keep the file short
    found = replace(random, gram=gram / random.dispersion)
    tables = zip(small, found.level_covariances, random.level_covariances, strict=False)
    return replace(found, saved_covariances=[np.where(*each) for each in tables])


def _sensitivity_noise(estimate: Estimate, random: RandomEffects, rows: list[Floats]) -> Floats:
    """Return the change in the sensitivity when each level's Z'WX gets one row's worth of noise.

    The large levels get it too, or a small one could be found by subtracting them from the total.
    """
    layout, system = random.layout, random.system
    weight, total = np.empty(layout.size), 0.0
    tables = zip(layout.by_group(weight), layout.by_pair(random.gram), rows, strict=False)
    for out, table, count in tables:
        of_levels = np.abs(np.diagonal(table)).max(axis=-1)
        out[:], total = of_levels / np.maximum(count, 1), max(total, of_levels.sum())
    # The inverse of the coefficients' covariance, over the total weight, is that of a usual row.
    root = np.linalg.pinv(estimate.covariance.factor).T / np.sqrt(total)
    noise = _generator(random.sensitivity).standard_normal((root.shape[1], layout.size))
    shift = system.effects(system.solve(system.spherical(root @ noise * weight)))
    return np.nan_to_num(shift) * random.sensitivity.any(axis=1, keepdims=True)


def _generator(*secrets: Floats) -> np.random.Generator:
    """Return a generator whose seed a reader of the file cannot know."""
    return np.random.default_rng([*hashlib.sha256(b"".join(x.tobytes() for x in secrets)).digest()])
