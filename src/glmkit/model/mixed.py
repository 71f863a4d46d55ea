"""Fit a model that has random effects, or say in the model's terms why that cannot be done."""

from __future__ import annotations

from dataclasses import replace

from glmkit.arrays import Floats, Mask
from glmkit.design import limits
from glmkit.design.matrix import RawMatrix
from glmkit.errors import ConvergenceError, InputError, counted, listed, shown
from glmkit.families.base import Family
from glmkit.mixed import smoothed
from glmkit.mixed.constrained import fit_within, smoothed_within
from glmkit.mixed.estimates import MixedFit, estimates
from glmkit.mixed.fit import Method, is_normal_linear, maximise
from glmkit.mixed.identifiability import Unidentified, check_variances
from glmkit.mixed.layout import Layout
from glmkit.model.estimate import Estimate
from glmkit.model.frame import ModelFrame
from glmkit.model.predictors import LinearPredictors
from glmkit.model.random_terms import RandomTerms
from glmkit.model.specification import Specification
from glmkit.smoothing.penalty import Smoothed
from glmkit.solver.penalty import NO_PENALTY, Penalty
from glmkit.solver.problem import NoMaximum, Problem, Solution
from glmkit.sources.base import Rows
from glmkit.sources.memory import BLOCK_ROWS
from glmkit.sources.partitioned import EncodedRows
from glmkit.threads import single_blas_thread

CONVEXIFIED = (
    "Laplace's approximation counts only the rows' positive information here, since their "
    "negative information would leave it with no maximum."
)


def method_for(spec: Specification, family: Family, layout: Layout, penalized: bool) -> Method:
    """Return the criterion and the approximation that were asked for, or else the defaults."""
    if family.quasi:
        raise InputError(
            f"The {family.name} family has no likelihood over which to average random effects. "
            "Use binomial, poisson or negative_binomial; a random effect with a level for each "
            "row, such as (1 | row), then allows for more variance."
        )
    normal = is_normal_linear(family)
    if spec.reml and not normal:
        raise InputError(
            "REML is defined for a normal response with the identity link, and this is "
            f"{family.name} with the {family.link.name} link. Leave reml out."
        )
    if spec.reml and penalized:
        raise InputError(
            "REML integrates the coefficients out under a flat prior, which a penalty on them "
            "contradicts. Leave reml out, for maximum likelihood."
        )
    reml = normal and spec.reml is not False and not penalized
    lone = len(layout.groups) == 1 == len(layout.groups[0].columns)
    if normal and layout.predictors == [0]:  # the integral is then exact
        return Method(reml)
    if (spec.quadrature or 1) > 1 and (reml or not lone):
        raise InputError(
            "Quadrature needs a likelihood that is a product of one-dimensional integrals: one "
            "group with one effect, and no REML. Leave quadrature out, for Laplace's approximation."
        )
    return Method(reml, spec.quadrature if lone and not reml else 1)


def is_smoothed_by_reml(spec: Specification, predictors: LinearPredictors, penalized: bool) -> bool:
    """Tell whether the variances are estimated together with the smoothness of some smooths."""
    by_default = spec.reml is not False and spec.quadrature in (None, 1) and not penalized
    return bool(predictors.smooths) and by_default


def located(model_frame: ModelFrame, terms: RandomTerms) -> tuple[Layout, ModelFrame]:
    """Return the layout of the effects on these rows, and the rows with their places in it."""
    layout = terms.layout.with_cells(model_frame.encoded.map(lambda pair: pair[0].groups))  # type: ignore[arg-type,return-value]
    many = len(model_frame) > 2 * BLOCK_ROWS  # R is then quicker to multiply in blocks

    def locate(pair: EncodedRows) -> EncodedRows:
        raw, rows = pair
        groups = raw.groups and layout.located(raw.groups)
        return replace(raw, groups=groups, compiled=raw.compiled or many), rows

    encoded = model_frame.encoded.map(locate)
    encoded = encoded.persist() if layout.cell_keys else encoded.cached()
    return layout, replace(model_frame, encoded=encoded)


@single_blas_thread()
def maximise_mixed(
    spec: Specification,
    family: Family,
    predictors: LinearPredictors,
    model_frame: ModelFrame,
    kept: Mask | None = None,
    penalty: Penalty = NO_PENALTY,
    plain: tuple[Family, Solution] | None = None,
) -> MixedFit:
    """Return the fit, starting from any `plain` one. Coefficients not `kept` are held at zero."""
    terms = predictors.random
    assert terms is not None
    smoothing = bool(predictors.smooths) and not isinstance(penalty, Smoothed)
    by_default = is_smoothed_by_reml(spec, predictors, penalty is not NO_PENALTY)
    if not by_default:
        method = method_for(spec, family, terms.layout, smoothing or penalty is not NO_PENALTY)
    layout, model_frame = located(model_frame, terms)
    source = model_frame.source(len(predictors.roles))
    problem = Problem(source, family, predictors.regressors(kept), penalty)
    try:
        _check_levels(terms)
        check_variances(source, layout, len(predictors.roles), _has_residual(family, model_frame))
        if smoothing:
            fit = smoothed_within if predictors.constraints else smoothed.fit
            found = fit(replace(problem, penalty=NO_PENALTY), layout, predictors.roughness)
            if by_default:
                return found
            chosen = found.solution.penalty
            assert isinstance(chosen, Smoothed)
            problem = replace(problem, penalty=replace(chosen, other=penalty))
        if predictors.constraints and not plain:  # an elastic net's steps keep to them
            return fit_within(problem, layout, method)
        return estimates(problem, maximise(problem, layout, method, plain))
    except Unidentified as failure:
        raise _unidentified(failure, terms, len(model_frame)) from None
    except NoMaximum:
        if family.has_edge:
            raise ConvergenceError(
                f"With the {family.link.name} link, normal random effects give some group a mean "
                f"that the {family.name} family cannot have. Use the {family.default_link} link."
            ) from None
        raise ConvergenceError(
            f"The {family.name} likelihood with these random effects has no maximum within reach. "
            "Look for a response that the groups fit exactly, such as one that is constant within "
            "each of them; or try fewer random slopes, or another link."
        ) from None


def given_effects(
    estimate: Estimate, model_frame: ModelFrame, effects: Floats | None = None
) -> tuple[Estimate, ModelFrame]:
    """Return the model with no random effects in which Z b is an offset, at the modes by default.

    Its coefficients and covariance are still those of the mixed fit.
    """
    if not (random := estimate.random):
        return estimate, model_frame
    count = len(estimate.predictors.roles)

    def with_offsets(raw: RawMatrix, rows: Rows) -> EncodedRows:
        assert raw.groups is not None
        offsets = rows.plus_offsets(random.offsets(raw.groups, count, effects))
        return replace(raw, groups=None), replace(rows, offset=offsets)

    predictors = replace(estimate.predictors, random=None)
    return replace(estimate, predictors=predictors, random=None), model_frame.changed(with_offsets)


def _has_residual(family: Family, model_frame: ModelFrame) -> bool:
    """Tell whether each row has an error of its own that a normal effect could stand in for."""
    if family.response == "binary":
        single = model_frame.encoded.sum(lambda pair: (bool((pair[1].y * (1 - pair[1].y)).any()),))
        return not single[0]
    return is_normal_linear(family) or family.response in ("classes", "ordered")


def check_size(predictors: LinearPredictors) -> None:
    """Refuse a mixed model that is past a limit."""
    assert predictors.random is not None
    layout, coefficients = predictors.random.layout, predictors.parts[-1].stop
    if (count := sum(len(group.columns) for group in layout.groups)) > limits.RANDOM_TOTAL:
        raise InputError(
            f"Each row would have {count:,} random effects, over all groups and classes; the limit "
            f"is {limits.RANDOM_TOTAL}. Remove random terms, or merge classes."
        )
    if coefficients > limits.COEFFICIENTS or coefficients * layout.size > limits.BORDER_VALUES:
        raise InputError(
            f"The model has {coefficients:,} fixed and {layout.size:,} random effects. The "
            f"limit is then {limits.COEFFICIENTS:,} fixed ones, absorbed or not, and "
            f"{limits.BORDER_VALUES:,} for their product. Make the largest factor random too."
        )


def _check_levels(terms: RandomTerms) -> None:
    for grouping in terms.design.groupings:
        if len(grouping) == 1:
            raise InputError(
                f"The group {shown(grouping.name)} has the single level "
                f"{shown(grouping.labels[0])} in the rows used, so nothing shows how its effects "
                "vary. Remove that term."
            )


def _unidentified(failure: Unidentified, terms: RandomTerms, rows: int) -> InputError:
    groupings = [terms.design.groupings[g] for g in failure.groups]
    names = listed([grouping.name for grouping in groupings])
    if failure.beside == "fixed":
        return InputError(
            f"The fixed terms already fit each level of {names}, which leaves nothing to estimate "
            "its variance from. Make it either a fixed or a random effect."
        )
    if failure.beside == "rows":
        return InputError(
            f"The effects of {names} cannot be told from the rows' own errors: it has "
            f"{counted(len(groupings[0]), 'level')} in {counted(rows)}, too few rows in each level "
            "for its effects. Remove that term, or a random slope."
        )
    if len(groupings) > 1:
        return InputError(
            f"The variances of {names} cannot be told apart, since they group the rows alike. "
            "Keep one of them."
        )
    return InputError(
        f"The variances of the effects of {names} cannot be told apart. An effect is given twice, "
        "or a column with a random slope does not vary within the levels. Remove that effect."
    )
