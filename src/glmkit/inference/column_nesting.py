"""Find a small model's linear predictors among those of a larger model."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import linalg, sparse

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError, listed
from glmkit.families.registry import resolve
from glmkit.inference.criterion import Fitted
from glmkit.inference.family_nesting import USE_COMPARE
from glmkit.model.estimate import Estimate
from glmkit.model.frame import Part
from glmkit.model.predictors import placed
from glmkit.solver import outer
from glmkit.solver.problem import Problem
from glmkit.solver.rank import WeightedRows, every_row, rank_reveal
from glmkit.solver.regressors import Regressors
from glmkit.sources.base import Rows
from glmkit.sources.partitioned import source_of


def _side_by_side(count: int, small: Part, large: Part) -> tuple[RawMatrix, list[Integers]]:
    """Return both designs, and then the gap between their offsets in each of `count` predictors."""
    ours, theirs = (part.rows.plus_offsets(np.zeros((count, len(part)))) for part in (small, large))
    gap = np.where(np.isclose(ours, theirs, 1e-12, 1e-14), 0, ours - theirs)
    return RawMatrix.side_by_side([large.raw, small.raw, RawMatrix.of(gap)])


def embed(smaller: Fitted, larger: Fitted) -> tuple[Floats, Floats]:
    """Return the small model among the large one's coefficients, as origin + directions @ b."""
    (small, small_rows), (large, rows) = smaller, larger
    count = len(large.predictors.roles)
    places = small_rows.beside(rows, partial(_side_by_side, count)).first(lambda both: both[1])
    width, blocks = sum(map(len, places)) - 2, []
    encoded = small_rows.beside(rows, lambda a, b: (_side_by_side(count, a, b)[0], b.rows))
    source = source_of(encoded, rows.lengths, width, 1)
    small_xs, large_xs = (_estimable(estimate) for estimate in (small, large))
    constant = Regressors((sparse.eye_array(1, format="csr"),), np.arange(1), np.zeros(1), (False,))
    for k, x in enumerate(large_xs):
        if large.predictors.roles[k].formula == "trials":  # which has no coefficients
            continue
        inner = small_xs[k] if k < len(small_xs) else constant
        gap = sparse.csr_array(np.eye(1 + count)[:, [1 + k]])
        pairs = zip((*x.codings, *inner.codings, gap), places, strict=True)
        added = len(x) + np.append(inner.used, len(inner))
        joined = Regressors(
            (sparse.hstack([placed(coding, at, width) for coding, at in pairs], "csr"),),
            np.append(x.used, added),
            np.concatenate([x.origin, inner.origin, [0]]),
            x.intercepts,
        )
        basis, null = rank_reveal(WeightedRows(source, every_row(joined)), joined)
        if len(outside := np.intersect1d(basis.columns, added) - len(x.origin)):
            names = (
                small.predictors.names[small.predictors.parts[k]]
                if k < len(small_xs)
                else ["a constant dispersion"]
            )
            lacking = listed([[*names, "the offset"][j] for j in outside])
            raise InputError(
                f"The small fit is not nested in the large one, which cannot reproduce {lacking}. "
                f"Give the small fit first. {USE_COMPARE}"
            )
        assert null is not None
        d = null.directions.toarray()
        blocks.append(-linalg.lstsq(d[added].T, d[: len(x.origin)].T)[0].T)
    origin = np.concatenate([block[:, -1] for block in blocks])
    return origin, linalg.block_diag(*(block[:, :-1] for block in blocks))


def spanning_columns(smaller: Fitted, larger: Fitted) -> Mask:
    """Return columns of the large model that span the small one, without a matrix over both.

    The small model is nested if least squares on them reproduces a random one of its predictors.
    """
    (small, small_rows), (large, rows) = smaller, larger
    count, rng = len(large.predictors.roles), np.random.default_rng(0)
    by_terms = bool(large.robust or large.penalty)  # these tests set some coefficients to zero
    shared = {(term.formula, frozenset(term.variables)) for term in small.predictors.terms}
    added = [t for t in large.predictors.terms if (t.formula, frozenset(t.variables)) not in shared]
    kept = large.predictors.without(added if by_terms else [])
    b = small.predictors.raw_coefficients(rng.normal(size=len(small.predictors.names)))

    def with_predictor(k: int, ours: Part, theirs: Part) -> tuple[RawMatrix, Rows]:
        zeros = np.zeros((count, len(ours)))
        gap = ours.rows.plus_offsets(zeros)[k] - theirs.rows.plus_offsets(zeros)[k]
        return theirs.raw, Rows(gap + (ours.raw.sparse() @ b[k] if k < len(b) else 1))

    ranks = 0
    for k in range(count):
        x = large.predictors.regressors(kept).only(k)
        if not len(x.used):  # the first cut point, for which the intercept stands in
            continue
        encoded = small_rows.beside(rows, partial(with_predictor, k)).cached()
        source = source_of(encoded, rows.lengths, rows.width, 1)
        solution = outer.fit(Problem(source, resolve("gaussian", None), x))[1]
        ranks += len(solution.estimable)
        if solution.loss > 1e-14 * len(rows):
            break
    else:
        if not by_terms or ranks == small.rank:
            return kept
    raise InputError(
        "The small fit is not nested in the large one. Give the small fit first, and write the "
        f"large one as that with further terms. {USE_COMPARE}"
    )


def _estimable(estimate: Estimate) -> list[Regressors]:
    x = estimate.predictors.regressors().using(estimate.solution.estimable)
    return [x.only(k) for k in range(len(x.parts))]
