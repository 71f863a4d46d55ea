"""What random effects add to some rows' predictors, and to the uncertainty of those."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from glmkit.arrays import Floats, runs
from glmkit.design.evaluate import Evaluator
from glmkit.design.matrix import GroupedRows, RawMatrix
from glmkit.errors import unknown
from glmkit.model.estimate import Estimate

RANDOM = {  # each choice, and how a result describes it
    "conditional": "given the groups",
    "marginal": "population average",
    "zero": "typical group",
}
_CHUNK_VALUES = 1 << 20


def check_random(random: object) -> None:
    if not isinstance(random, str) or random not in RANDOM:
        raise unknown("choice of random", str(random), RANDOM)


def columns_read(estimate: Estimate, random: str) -> list[str]:
    """Return the columns that a prediction needs. Only a conditional one needs the groups."""
    spec, terms = estimate.spec, estimate.predictors.random
    if not terms or random == "conditional":
        return spec.predictor_columns
    designs = [*estimate.predictors.designs.values(), *terms.designs * (random == "marginal")]
    formulas = (spec.formula, *spec.submodels.values())
    used = [v for design in designs for v in design.variables] + spec.all_offsets
    used += [v for formula in formulas for term in formula.absorbed for v in term]
    return [name for name in spec.predictor_columns if any(name in e.columns for e in used)]


def encode(
    estimate: Estimate, evaluator: Evaluator, random: str
) -> tuple[RawMatrix, dict[str, int]]:
    """Encode rows as `LinearPredictors.encode` does, from the `columns_read` alone."""
    predictors = estimate.predictors
    if not predictors.random or random == "conditional":
        return predictors.encode(evaluator)
    raw, outside = replace(predictors, random=None).encode(evaluator)
    if random == "marginal":
        raw = replace(raw, groups=predictors.random.as_new(predictors.random.slopes(evaluator)))
    return raw, outside


def chosen_rows(groups: GroupedRows | None, random: str) -> GroupedRows | None:
    """Return Z as a prediction sees it: to a marginal one, every level is new."""
    if groups is None or random == "zero":
        return None
    if random == "marginal":
        return replace(groups, codes=np.broadcast_to(np.int32(-1), groups.codes.shape))
    return groups


def averaged_cov(estimate: Estimate, groups: GroupedRows | None, posterior: bool) -> Floats | None:
    """Return the covariance of what new levels add, and with `posterior` of what the others do."""
    random, count, cov = estimate.random, len(estimate.predictors.roles), np.zeros(1)
    if not (groups and random):
        return None
    if groups.codes.min(initial=0) < 0:
        cov = random.prior_variances(groups, count, new_only=True)
    if posterior:
        cov = cov + random.conditional_variances(groups, count)
    return np.broadcast_to(cov, (count, count, groups.codes.shape[1]))


@dataclass(frozen=True, eq=False)
class VarianceErrors:
    """How each row moves along the r directions in which the variance parameters are uncertain."""

    eta: Floats  # (r, K, rows), through the coefficients that are correlated with those
    effects_cov: Floats  # (r, K, K, rows)
    variance: Floats  # (r, rows): that of the first predictor's estimate
    least_df: Floats  # Satterthwaite's fall towards 0 with a variance, but the levels are a floor


def coefficient_errors(estimate: Estimate) -> Floats:
    """Return how the coefficients move with the variance parameters, (r, coefficients)."""
    random = estimate.random
    if random and random.coefficient_errors is not None and not estimate.robust:
        return random.coefficient_errors
    r = len(random.log_dispersion_errors) if random else 0
    return np.zeros((r, len(estimate.solution.coefficients)))


def uncertainty(
    estimate: Estimate,
    raw: RawMatrix,
    groups: GroupedRows | None,
    robust: bool,
    link: bool,
    posterior: bool,
) -> tuple[Floats, VarianceErrors]:
    """Return the covariance of the errors in each row's predictors, and its own errors.

    It is x~'V x~ + z'Cz, where x~ allows for the modes' moving with the coefficients (Booth and
    Hobert, 1998). With `posterior`, z'Cz is left out, since it is averaged over.
    """
    random, predictors, n = estimate.random, estimate.predictors, len(raw)
    assert random is not None
    count, r = len(predictors.roles), len(random.log_dispersion_errors)
    factor = (estimate.reported_covariance if robust else estimate.covariance).written_out().factor
    known = groups if groups and groups.codes.max(initial=-1) >= 0 else None
    cov, eta, variance = np.empty((count, count, n)), np.zeros((r, count, n)), np.zeros((r, n))
    sensitivity = np.ascontiguousarray(random.sensitivity.T)
    for run in runs(n, max(_CHUNK_VALUES // (count * len(factor) + 1), 64)):
        wide = raw.take(run).sparse()
        each = [predictors.functionals(wide, unit) for unit in np.eye(count)]
        x = np.array(
            [(a @ predictors.gauge if link and predictors.cuts else a).toarray() for a in each]
        )
        if known:
            x += np.array([z @ sensitivity for z in random.matrices(known.take(run), count)])
        root = x @ factor
        cov[..., run] = np.einsum("jnr,knr->jkn", root, root)
        eta[..., run] = np.moveaxis(x @ coefficient_errors(estimate).T, -1, 0)
        if estimate.has_satterthwaite and random.covariance_errors is not None:
            variance[:, run] = [((x[0] @ v) * x[0]).sum(axis=1) for v in random.covariance_errors]
    levels = min(group.levels for group in random.layout.groups)
    with np.errstate(all="ignore"):
        least_df = np.fmin(random.degrees_of_freedom(variance / cov[0, 0]), levels - 1)
    if known and not posterior:
        cov += random.conditional_variances(known, count)
    if known:
        variance += random.conditional_variance_errors(known, count)[:, 0, 0]
    moves = np.broadcast_to(0.0, (r, count, count, n))
    if groups and groups.codes.min(initial=0) < 0:
        moves = random.prior_variance_errors(groups, count)
    return cov, VarianceErrors(eta, moves, variance, least_df)
