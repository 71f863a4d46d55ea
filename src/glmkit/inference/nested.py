"""Test a model against a larger one, having checked that it lies within it, on the same rows."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
from scipy import special

from glmkit.arrays import Floats
from glmkit.errors import InputError
from glmkit.families.likelihood import Curvature
from glmkit.inference import rao_scott, smooth_terms, terms, wald
from glmkit.inference.column_nesting import embed, spanning_columns
from glmkit.inference.constrained_nesting import nesting
from glmkit.inference.criterion import Fitted, is_restricted, on_one_criterion
from glmkit.inference.curve_nesting import touching
from glmkit.inference.family_nesting import check_responses, family_relation
from glmkit.inference.mixed_terms import least_within
from glmkit.inference.random_nesting import added_variances
from glmkit.linalg.covariance import scatter, unit_rows
from glmkit.model import statistics
from glmkit.model.estimate import Estimate
from glmkit.model.fitting import maximise, problem_of
from glmkit.model.marginal import marginal_of
from glmkit.penalties.jeffreys import Jeffreys, rise_within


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
    check_responses(smaller, larger)
    if small.penalty != large.penalty:
        raise InputError("Only one of the fits has Firth's penalty. Give it to both or to neither.")
    if small.robust and not large.robust:
        raise InputError(
            "Only the small fit is robust. Call robust() on the large one, which the test uses."
        )
    relation = family_relation(smaller, large.family)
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
        origin, directions = embed(smaller, touching(smaller, larger))
    else:
        kept = spanning_columns(smaller, larger)
    df = statistics.parameter_count(large) - statistics.parameter_count(small)
    of_coefficients, restrictions = large.rank - small.rank, None
    if dense and (small.predictors.constraints or large.predictors.constraints):
        origin, directions, restrictions = nesting(small, large, origin, directions)
        df, of_coefficients = df - of_coefficients + len(restrictions), len(restrictions)
        if not df and large.solution.held:  # all that it adds is at a bound
            return (math.nan, 0, math.nan), "likelihood ratio"
    added = df + large.smoothed.sum() - small.smoothed.sum()  # however much they are shrunk
    if large.predictors.smooths:
        df += smooth_terms.reference_df(large) - statistics.parameter_count(large)
        df -= smooth_terms.reference_df(small) - statistics.parameter_count(small)
        df, added = max(df, 1), round(added)
    if added <= 0:
        raise InputError(
            "The fits are one model, so there is nothing to test. Add a term to the large one."
        )
    name = "likelihood ratio"
    if large.random:
        if not large.robust:
            embedding = (origin, directions) if dense else None
            return _of_mixed(
                smaller, larger, (df, added), variances + (relation == "limit"), embedding
            )
        if added != of_coefficients:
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
    if large.predictors.smooths and (large.robust or large.penalty):
        if restrictions is None:
            restrictions = (
                _restrictions(large, directions, small.rank)
                if dense
                else unit_rows(
                    np.intersect1d(np.flatnonzero(~kept), large.solution.estimable), len(kept)
                ).toarray()
            )
        found = smooth_terms.test_of(large, restrictions, origin if dense else None)
        return found, f"Wald, {wald.null_distribution_name(large)}"
    if large.robust and not dense:
        chi_square, name = terms.wald_without(large, ~kept)[0], "Wald"
    elif large.penalty and not dense:
        problem = problem_of(*larger)
        free = replace(problem, x=large.predictors.regressors(kept)).identified()[0].columns
        rise = terms.penalized_rise(problem, large.solution, free, np.ones_like(kept))
        chi_square, name = 2 * rise, f"penalized {name}"
    elif large.robust:
        if restrictions is None:
            restrictions = _restrictions(large, directions, small.rank)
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


def _restrictions(large: Estimate, directions: Floats, rank: int) -> Floats:
    """Return the functions of the large model's coefficients that the small one holds fixed."""
    estimable = large.solution.estimable
    across = np.linalg.svd(directions[estimable])[0][:, rank:]
    return scatter(across, estimable, len(directions)).T


def _of_mixed(
    smaller: Fitted,
    larger: Fitted,
    counts: tuple[float, float],
    on_boundary: int,
    embedding: tuple[Floats, Floats] | None,
) -> tuple[tuple[float, float, float], str]:
    """Return the likelihood-ratio test, where the small model has so many parameters at a limit."""
    (df, added), (smaller, larger) = counts, on_one_criterion([smaller, larger]).fits
    if larger[0].penalty:
        chi_square, kind = 2 * _penalized_gain(smaller, larger, added, embedding), "penalized "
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
