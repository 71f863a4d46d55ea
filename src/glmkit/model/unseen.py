"""New rows with a level that the fit never saw.

To average over a factor, the model gets one more level, whose row of the contrasts is the average
of the others' by exposure. The coefficients stay as they are, and so the rest of prediction does.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy import sparse

from glmkit.arrays import Floats, Mask, runs
from glmkit.design.design import Design
from glmkit.design.evaluate import Evaluator
from glmkit.design.factors import Coding, Factor, categorical
from glmkit.design.layout import ColumnBlock
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError, unknown
from glmkit.model.estimate import Estimate
from glmkit.model.exposure import factors_of
from glmkit.model.predictors import LinearPredictors

UNSEEN = ("error", "nan", "average")
_CHUNK_VALUES = 1 << 20


def check_unseen(unseen: object) -> None:
    if not isinstance(unseen, str) or unseen not in UNSEEN:
        raise unknown("choice of unseen", str(unseen), UNSEEN)


def new_levels(estimate: Estimate, evaluator: Evaluator) -> dict[str, Mask]:
    """Mark the rows that have a new level, for each factor that has any."""
    found = {
        variable.text: factor.find(categorical(evaluator.value(variable)).labels) < 0
        for variable, factor in factors_of(estimate.predictors).items()
        if evaluator.data.named.keys() >= set(variable.columns)  # random slopes may be left out
    }
    return {name: rows for name, rows in found.items() if rows.any()}


def averaged(estimate: Estimate, names: Collection[str]) -> Estimate:
    """Return the estimate in which these factors give any new level their average effect."""
    shares = {
        variable.text: _shares(estimate, variable.text, factor)
        for variable, factor in factors_of(estimate.predictors).items()
        if variable.text in names
    }
    old = estimate.predictors
    new = LinearPredictors.of(estimate.family, lambda k: _extended(old.designs[k], shares))
    if random := old.random:
        terms = (t._replace(design=_extended(t.design, shares)) for t in random.design.terms)
        random = replace(random, design=replace(random.design, terms=tuple(terms)))
    return replace(estimate, predictors=replace(new, absorbed=None, random=random))


def _extended(design: Design, shares: Mapping[str, Floats]) -> Design:
    factors = {k: replace(f, takes_new=k in shares) for k, f in design.factors.items()}
    blocks = tuple(_extended_block(block, shares) for block in design.column_blocks)
    return replace(design, factors=factors, column_blocks=blocks)


def _extended_block(block: ColumnBlock, shares: Mapping[str, Floats]) -> ColumnBlock:
    if shares.keys().isdisjoint(block.codings):
        return block
    codings, cells = dict(block.codings), sparse.eye_array(1)
    for name, coding in block.codings.items():
        rows = sparse.eye_array(count := coding.matrix.shape[0], format="csr")
        if name in shares:
            average = sparse.csr_array([shares[name][coding.row_of_level >= 0]])
            rows = sparse.vstack([rows, average], "csr")
            row_of_level = np.append(coding.row_of_level, count)
            codings[name] = Coding(coding.names, rows @ coding.matrix, row_of_level, averaged=True)
        cells = sparse.kron(rows, cells, "csr")
    slots = sparse.block_diag([sparse.eye_array(1), cells], "csr")
    return replace(block, codings=codings, matrix=slots @ block.matrix)


def _shares(estimate: Estimate, name: str, factor: Factor) -> Floats:
    if estimate.exposures is None:
        raise InputError(
            'This model file does not hold the exposure of each level, which unseen="average" '
            'needs. Use unseen="nan", or fit and save the model again.'
        )
    exposure = estimate.exposures.value[name].exposure
    exposure = exposure * _comparable(estimate, name, factor, int(exposure.argmax()))
    return exposure / exposure.sum()


def _comparable(estimate: Estimate, name: str, factor: Factor, largest: int) -> Mask:
    """Mark the levels whose effects differ finitely from the largest's.

    Any other would take the average with it to infinity.
    """
    predictors, count = estimate.predictors, len(factor.levels)
    kept = np.ones(count, bool)
    if not (separation := estimate.solution.separation):
        return kept
    columns = sparse.eye_array(len(predictors.names), format="csr")
    for role, part in zip(predictors.roles, predictors.parts, strict=True):
        for block in predictors.designs[role.formula].column_blocks:
            if list(block.codings) == [name] and not block.keys:
                rows = block.matrix[block.codings[name].row_of_level + 1]
                change = rows - rows[np.full(count, largest)]
                kept &= ~separation.free.moves(change @ columns[part.start + block.positions])
    return kept


def covariance_over_levels(estimate: Estimate, raw: RawMatrix, robust: bool, link: bool) -> Floats:
    """Return the covariance of the predictors of rows that span many levels, as (K, K, rows).

    The usual way takes each row to lie in one level of a large factor.
    """
    predictors, found = estimate.predictors, []
    covariance = estimate.reported_covariance if robust else estimate.covariance
    units = np.eye(len(predictors.roles))
    for run in runs(len(raw), int(np.clip(_CHUNK_VALUES // len(predictors.names), 1, 256))):
        wide = raw.take(run).sparse()
        x = sparse.vstack([predictors.functionals(wide, unit) for unit in units])
        x = x @ predictors.gauge if link and predictors.cuts else x
        root = covariance.factor_of(x.toarray()).reshape(len(units), wide.shape[0], -1)
        found.append(np.einsum("jnr,knr->jkn", root, root))
    return np.concatenate(found, axis=-1)
