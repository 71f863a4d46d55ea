"""Test a model against a larger one, having checked that it lies within it, on the same rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, sparse, special

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.matrix import RawMatrix
from glmkit.errors import InputError, listed
from glmkit.execution.base import Partitioned
from glmkit.families.base import Family
from glmkit.families.likelihood import Curvature
from glmkit.families.registry import resolve
from glmkit.inference import rao_scott, terms, wald
from glmkit.inference.constrained_nesting import nesting
from glmkit.inference.criterion import Fitted, is_restricted, on_one_criterion
from glmkit.inference.curve_nesting import touching
from glmkit.inference.mixed_terms import least_within
from glmkit.inference.random_nesting import added_variances
from glmkit.model import statistics
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import maximise, problem_of
from glmkit.model.frame import ModelFrame, Part
from glmkit.model.marginal import marginal_of
from glmkit.model.prediction import PredictOptions, on_fitted_rows
from glmkit.model.predictors import placed
from glmkit.penalties.jeffreys import Jeffreys, rise_within
from glmkit.solver import outer
from glmkit.solver.problem import Problem
from glmkit.solver.rank import WeightedRows, every_row, rank_reveal
from glmkit.solver.regressors import Regressors
from glmkit.sources.base import Rows
from glmkit.sources.partitioned import source_of

_COMPARE = "To rank models that are not nested, use gk.compare."


@np.errstate(all="ignore")
def test(smaller: Fitted, larger: Fitted) -> tuple[tuple[float, float, float], str]:
    """Return the `TEST_COLUMNS`, and the name of the test."""
    (small, _), (large, _) = smaller, larger
    if small.shrinkage or large.shrinkage:
        raise InputError(
            "Two models are shrunk differently, so their likelihoods give no test. Use the larger "
            "fit's own anova(), or gk.compare with folds."
        )
    if small.spec.survey != large.spec.survey:
        raise InputError("The fits have different survey designs. Give both the same survey.")
    _check_rows(smaller, larger)
    if small.penalty != large.penalty:
        raise InputError("Only one of the fits has Firth's penalty. Give it to both or to neither.")
    if small.robust and not large.robust:
        raise InputError(
            "Only the small fit is robust. Call robust() on the large one, which the test uses."
        )
    relation = _relation(smaller, large.family)
    if large.robust and (relation != "same" or small.spec.free_power != large.spec.free_power):
        if large.spec.survey:
            raise InputError(
                "A survey's design cannot test one family or transform against another. Give both "
                "fits the same one, or rank them by gk.compare."
            )
        raise InputError(
            f"A robust covariance ({large.robust.name}) cannot test one family or transform "
            "against another. Give both fits the same one, or leave out robust() and any sampling "
            "weights."
        )
    variances = added_variances(smaller, larger)
    dense = not (small.predictors.exceeds_dense_limit or large.predictors.exceeds_dense_limit)
    if dense:
        origin, directions = _embedding(smaller, touching(smaller, larger))
    else:
        kept = _spanning_columns(smaller, larger)
    df = statistics.parameter_count(large) - statistics.parameter_count(small)
    of_coefficients, restrictions = large.rank - small.rank, None
    if dense and (small.predictors.constraints or large.predictors.constraints):
        origin, directions, restrictions = nesting(small, large, origin, directions)
        df, of_coefficients = df - of_coefficients + len(restrictions), len(restrictions)
        if not df and large.solution.held:  # all that it adds is at a bound
            return (math.nan, 0, math.nan), "likelihood ratio"
    if df <= 0:
        raise InputError(
            "The fits are one model, so there is nothing to test. Add a term to the large one."
        )
    name = "likelihood ratio"
    if large.random:
        if not large.robust:
            embedding = (origin, directions) if dense else None
            return _of_mixed(smaller, larger, df, variances + (relation == "limit"), embedding)
        if df != of_coefficients:
            raise InputError(
                f"A robust covariance ({large.robust.name}) cannot test a variance or a "
                "correlation. Give both fits the same random effects, or leave out robust() and "
                "any sampling weights."
            )
    if relation != "same" or (large.spec.free_power and not large.robust):
        # Each likelihood is maximised over any dispersion, so there is no F.
        chi_square = max(_twice_the_gain(smaller, larger), 0)
        if relation == "limit":
            return (chi_square, df, _at_boundary(chi_square, df)), f"{name}, boundary mixture"
        return (chi_square, df, special.chdtrc(df, chi_square)), f"{name}, chi-square"
    if large.robust and not dense:
        chi_square, name = terms.wald_without(large, ~kept)[0], "Wald"
    elif large.penalty and not dense:
        problem = problem_of(*larger)
        free = replace(problem, x=large.predictors.regressors(kept)).identified()[0].columns
        rise = terms.penalized_rise(problem, large.solution, free, np.ones_like(kept))
        chi_square, name = 2 * rise, f"penalized {name}"
    elif large.robust:
        if restrictions is None:
            estimable, restrictions = large.solution.estimable, np.zeros((int(df), len(origin)))
            restrictions[:, estimable] = np.linalg.svd(directions[estimable])[0][:, small.rank :].T
        if rao_scott.applies(large) and not (large.penalty or large.spec.free_power):
            found = rao_scott.test(large, _likelihood_ratio(smaller, larger), df, restrictions)
            return found, f"{rao_scott.NAME}, {wald.null_distribution_name(large)}"
        chi_square, name = wald.chi_square(large, restrictions, restrictions @ origin), "Wald"
    elif large.penalty:
        loss, coords = problem_of(*larger).at(large.solution)
        within = map(loss.basis.coordinates, (origin, directions))
        chi_square, name = 2 * rise_within(loss, coords, *within), f"penalized {name}"
    else:
        chi_square = _likelihood_ratio(smaller, larger)
    return wald.referred(large, chi_square, df), f"{name}, {wald.null_distribution_name(large)}"


def _of_mixed(
    smaller: Fitted,
    larger: Fitted,
    df: float,
    on_boundary: int,
    embedding: tuple[Floats, Floats] | None,
) -> tuple[tuple[float, float, float], str]:
    """Return the likelihood-ratio test, where the small model has so many parameters at a limit."""
    smaller, larger = on_one_criterion([smaller, larger]).fits
    if larger[0].penalty:
        chi_square, kind = 2 * _penalized_gain(smaller, larger, df, embedding), "penalized "
    else:
        chi_square = _twice_the_gain(smaller, larger)
        kind = "restricted " if is_restricted(larger[0]) else ""
    chi_square, name = max(chi_square, 0), f"{kind}likelihood ratio"
    if not on_boundary:
        return (chi_square, df, special.chdtrc(df, chi_square)), f"{name}, chi-square"
    # With several, the same mixture bounds the p-value from above (Kodde and Palm, 1986).
    mixture = "boundary mixture" if on_boundary == 1 else "conservative boundary mixture"
    return (chi_square, df, _at_boundary(chi_square, df)), f"{name}, {mixture}"


def _penalized_gain(
    smaller: Fitted, larger: Fitted, df: float, embedding: tuple[Floats, Floats] | None
) -> float:
    """Return the gain of a mixed model when both take its Firth's penalty."""
    (small, _), (large, _) = smaller, larger
    if embedding is None or large.rank - small.rank not in (0, df):
        raise InputError(
            "Firth's penalty differs between these models, so their likelihoods do not compare. "
            "Test the fixed effects and the random effects one at a time."
        )
    (origin, directions), fitted = embedding, marginal_of(*larger)
    if small.rank < large.rank:
        value = fitted.objective.at(fitted.coords, Curvature.EXPECTED).value
        return least_within(fitted, origin, directions)[0] - value
    loss, b = fitted.objective.loss, origin + directions @ small.solution.coefficients
    ours, theirs = (
        Jeffreys().added_to(loss).at(loss.basis.coordinates(x)).penalty
        for x in (b, large.solution.coefficients)
    )
    return _twice_the_gain(smaller, larger) / 2 + ours - theirs


def _likelihood_ratio(smaller: Fitted, larger: Fitted) -> float:
    """Return the statistic within one family, allowing for its estimated constant."""
    (small, model_frame), (large, _) = smaller, larger
    solution = small.solution
    if small.family != large.family:
        if not large.family.free_dispersion:
            return _twice_the_gain(smaller, larger)
        _, solution = maximise(
            large.family.with_fixed_constant(), small.predictors, model_frame.source()
        )
    return float(2 * (solution.loss - large.solution.loss) / np.float64(large.scale))


def _twice_the_gain(smaller: Fitted, larger: Fitted) -> float:
    """Return twice the gain in log-likelihood, in which a shared Jacobian cancels."""
    if larger[0].spec.free_power:
        return 2 * (statistics.loglik(*larger) - statistics.loglik(*smaller))
    small, large = (statistics.family_loglik(*fit) for fit in (smaller, larger))
    return 2 * (large - small)


def _at_boundary(chi_square: float, df: float) -> float:
    """Return the p-value where the null is on a boundary (Self and Liang, 1987)."""
    if df == 1:
        return float(special.chdtrc(1, chi_square) / 2) if chi_square > 1e-8 else 1.0
    return float(special.chdtrc([df - 1, df], chi_square).mean())


def _check_rows(smaller: Fitted, larger: Fitted) -> None:
    (small, small_rows), (large, rows) = smaller, larger
    if len(small_rows) != len(rows):
        gaps = sorted(small.dropped.missing.keys() ^ large.dropped.missing.keys())
        cause = f", as {listed(gaps)} has missing values" if gaps else ""
        raise InputError(
            f"The fits use different rows, {len(small_rows):,} and {len(rows):,}{cause}. Fit "
            "both to the same rows, dropping first those that either would drop."
        )
    if large.spec.free_power:
        nested = _is_box_cox(smaller, larger)
    else:
        alike = not (small.transform or large.transform) or _equal(small_rows, rows, lambda r: r.y)
        nested = alike and not small.spec.free_power
    if not nested:
        raise InputError(
            "The fits have different responses or transform them differently, and the small one's "
            f"is no special case of the large one's. {_COMPARE}"
        )
    parts: dict[str, Callable[[Rows], Floats | None]] = {
        "responses": lambda r: None if large.spec.free_power else r.y,
        "weights": lambda r: r.given_weights,
        "trials": lambda r: r.trials,
        "frequencies": lambda r: r.frequency,
    }
    for name, part in parts.items():
        if small.family.classes != large.family.classes or not _equal(small_rows, rows, part):
            raise InputError(
                f"The fits have different {name}, so their likelihoods do not compare. Fit both to "
                "the same rows, in the same order."
            )


def _equal(ours: ModelFrame, theirs: ModelFrame, of: Callable[[Rows], Floats | None]) -> bool:
    def close(*both: Part) -> bool:
        a, b = (1.0 if (x := of(part.rows)) is None else x for part in both)
        return np.allclose(a, b, 1e-12, 0)

    return _all(ours.beside(theirs, close))


def _all(truths: Partitioned[bool]) -> bool:
    return truths.reduce(bool, operator.and_)


def _is_box_cox(smaller: Fitted, larger: Fitted) -> bool:
    """Tell whether the small fit's response is the large one's at some power."""
    (small, small_rows), (large, rows) = smaller, larger
    assert large.transform is not None
    curve = large.transform.curve

    def close(ours: Part, theirs: Part) -> bool:
        """An estimated power is sure to keep only about seven digits of y."""
        a, b = small.responses(ours.rows), large.responses(theirs.rows)
        return np.allclose(a - curve.low, b - curve.low, 1e-6, 0)

    if not _all(small_rows.beside(rows, close)):
        return False
    if small.transform:
        inner_curve = small.transform.curve
        if (
            inner_curve.kind != "sqrt"
            and replace(inner_curve, kind="boxcox", power=curve.power) == curve
        ):
            return True
        if not math.isclose(inner_curve.low, curve.low):
            return False
    # y, sqrt(y) and log10(y) are powers but for an origin and a unit, which coefficients absorb.
    return (
        large.family.link.name == "identity"
        and large.predictors.designs["mean"].intercept
        and not small.spec.offsets
    )


def _relation(smaller: Fitted, large: Family) -> str:
    """Tell whether the small family is the "same", a "special" case or a "limit"."""
    small = smaller[0].family
    if small.link == large.link:
        if _alike(small, large) and small.estimated == large.estimated:
            if small.estimated or small.constant == large.constant:
                return "same"
        elif large.estimated and large.constant and not (small.estimated or small.quasi):
            value = small.constant.value if small.constant else math.inf
            with suppress(InputError):  # the constant cannot take that value
                if _agree(smaller, large.configured(**{large.constant.name: value})):
                    return "limit" if value == math.inf else "special"
        with suppress(InputError):  # it takes no dispersion formula
            if not _alike(small, large) and _same_but_constant(small.with_dispersion(), large):
                return "special"
    ours, theirs = (f"{family.name} with the {family.link.name} link" for family in (small, large))
    raise InputError(
        f"The small fit ({ours}) is not nested in the large one ({theirs}): their families, links "
        f"or constants differ, or they are in the wrong order. {_COMPARE}"
    )


def _alike(one: Family, other: Family) -> bool:
    ours, theirs = ([role.formula for role in family.predictors] for family in (one, other))
    return (type(one), one.name, ours) == (type(other), other.name, theirs)


def _same_but_constant(one: Family, other: Family) -> bool:
    """Tell whether the second family is the first, perhaps with its constant estimated."""
    return _alike(one, other) and (other.estimated or one.constant == other.constant)


def _agree(smaller: Fitted, family: Family) -> bool:
    """Tell whether this family has the small one's score on these rows."""
    (estimate, model_frame), small = smaller, smaller[0].family
    if family.correlated_trials and not small.correlated_trials:
        return small == family.pilot
    if (len(small.predictors), small.free_dispersion) != (
        len(family.predictors),
        family.free_dispersion,
    ):
        return False

    def close(part: Part) -> bool:
        eta = on_fitted_rows(estimate, part, PredictOptions()).eta
        ours, theirs = (f.derivatives(part.rows.y, eta, Curvature.NONE)[0] for f in (small, family))
        return np.allclose(ours, theirs, equal_nan=True)

    return _all(model_frame.parts.map(close))


def _side_by_side(count: int, small: Part, large: Part) -> tuple[RawMatrix, list[Integers]]:
    """Return both designs, and then the gap between their offsets in each of `count` predictors."""
    ours, theirs = (part.rows.plus_offsets(np.zeros((count, len(part)))) for part in (small, large))
    gap = np.where(np.isclose(ours, theirs, 1e-12, 1e-14), 0, ours - theirs)
    return RawMatrix.side_by_side([large.raw, small.raw, RawMatrix.of(gap)])


def _embedding(smaller: Fitted, larger: Fitted) -> tuple[Floats, Floats]:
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
                f"Give the small fit first. {_COMPARE}"
            )
        assert null is not None
        d = null.directions.toarray()
        blocks.append(-linalg.lstsq(d[added].T, d[: len(x.origin)].T)[0].T)
    origin = np.concatenate([block[:, -1] for block in blocks])
    return origin, linalg.block_diag(*(block[:, :-1] for block in blocks))


def _spanning_columns(smaller: Fitted, larger: Fitted) -> Mask:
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
        f"large one as that with further terms. {_COMPARE}"
    )


def _estimable(estimate: Estimate) -> list[Regressors]:
    x = estimate.predictors.regressors().using(estimate.solution.estimable)
    return [x.only(k) for k in range(len(x.parts))]
