"""The way in: `glm`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from glmkit.api.arguments import ModelArguments
from glmkit.api.fit import Fit
from glmkit.api.refit import Call
from glmkit.api.warn import warn_user
from glmkit.errors import BoundaryWarning, SeparationWarning
from glmkit.families.base import Family
from glmkit.families.links import Link
from glmkit.families.registry import resolve
from glmkit.inference import sandwich
from glmkit.jit import begin_fit
from glmkit.model import statistics
from glmkit.model.constraints import Bounds
from glmkit.model.estimate import Estimate
from glmkit.model.estimation import fit
from glmkit.model.frame import ModelFrame
from glmkit.model.penalty import ElasticNet, PenaltyChoice, checked
from glmkit.progress import progress as shown_progress
from glmkit.report import notes
from glmkit.storage.schema import Totals
from glmkit.storage.small_levels import blurred


def glm(
    formula: str,
    data: Any,
    family: str | Family | type[Family] = "gaussian",
    link: str | Link | None = None,
    *,
    weights: str | float | None = None,
    frequency: str | float | None = None,
    trials: str | float | None = None,
    offset: str | float | None = None,
    exposure: str | float | None = None,
    dispersion: str | None = None,
    zeros: str | None = None,
    censored: Mapping[str, str | None] | None = None,
    truncated: Mapping[str, str | float | None] | None = None,
    survey: Mapping[str, str | None] | None = None,
    parameters: Sequence[str] | Mapping[str, float | None] | None = None,
    bounds: Bounds | None = None,
    penalty: PenaltyChoice = None,
    reml: bool | None = None,
    quadrature: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a generalized linear model by maximum likelihood.

    `weights`, `frequency`, `trials`, `offset` and `exposure` each take a column's name, an
    expression over columns, or a number.

    Args:
        formula: The response and the terms, such as "visits ~ age + plan + (1 | clinic)".
        data: A pandas, polars or Arrow table, a dict of columns, the path of a file to `read`,
            files to `scan`, or a Dask frame.
        family: gaussian, binomial, poisson, gamma, exponential, inverse_gaussian, quasipoisson,
            quasibinomial, beta_binomial, negative_binomial, negative_binomial_1, tweedie, beta,
            ordered_beta, student_t, multinomial, ordinal, dirichlet, zero_inflated_poisson,
            zero_inflated_negative_binomial, hurdle_poisson, hurdle_negative_binomial, hurdle_gamma,
            hurdle_lognormal or weibull; or `family(name, ...)` with its constants.
        link: identity, log, logit, probit, cloglog, loglog, cauchit, inverse, inverse_squared,
            sqrt, or `link("power", exponent=k)`. Each family has a default.
        weights: Prior weights, which divide a row's variance. If they are not whole and the
            response is discrete and no rate, they are sampling weights, and give robust errors.
        frequency: How many times each row occurred.
        trials: For the binomial families, the trials in which the response counts successes.
        offset: Added to the linear predictor, here and in every prediction.
        exposure: Such as years at risk, whose log is an offset. Rows with none are dropped, and
            predict zero.
        dispersion: A formula such as "~ age" for the dispersion.
        zeros: A formula for the zeros of a zero-inflated or hurdle family; "~ 1" by default.
        censored: Conditions under which the response is only known to be at most its value,
            "left", or at least that, "right"; or a column "upper" that it lies below.
        truncated: The limits "left" and "right", each a number or a column. A row is in the data
            only because its response was above the first, and not above the second.
        survey: The columns of a sample's "weights", "strata" and "cluster", any of which may be
            left out. Estimates are then the population's, and errors follow the design.
        parameters: The unknowns of a curve, as names or as {name: start}. The formula's right side
            is then an expression for the linear predictor, as in "y ~ c + b * a**x".
        bounds: Limits on coefficients, such as {"age": (0, None)}. Equal limits fix one.
        penalty: "firth", which keeps estimates finite under separation, or `ElasticNet(...)`.
        reml: Whether random effects' variances maximise the restricted likelihood, as they do by
            default for a normal response.
        quadrature: The points for integrating over a lone scalar random effect; 1 is Laplace's
            approximation. By default, as many as the estimates need.
        progress: Whether to show it; by default, only for long work on a terminal or in a notebook.

    Raises:
        InputError: The data, formula or arguments cannot be used.
        ConvergenceError: No maximum was reached.
    """
    given = dict(locals())  # every argument, so that `refit` carries them all
    begin_fit()
    arguments = ModelArguments.of(formula, given)
    table, names = arguments.open(data)
    if isinstance(penalty, ElasticNet) and not arguments.uses(penalty.folds):
        names = [name for name in names if name != penalty.folds]  # so that . leaves it out
    spec = arguments.parse(resolve(family, link), names)
    spec = spec.integrated_by(reml, quadrature).bounded_by(bounds)
    with shown_progress(progress, "Fitting"):
        result, model_frame = fit(spec, table, checked(penalty, spec.family))
        result = sandwich.if_sampled(result, model_frame)
        # These are otherwise left until they are asked for, but files and clusters may be gone.
        totals = None if model_frame.parts.in_memory else _totals(result, model_frame)
        random = None if model_frame.parts.in_memory else blurred(result, model_frame)
    if message := notes.separation(result):
        warn_user(message, SeparationWarning)
    if message := notes.boundary(result):
        warn_user(message, BoundaryWarning)
    return Fit(result, model_frame, totals, _blurred=random, _call=Call.of(glm, table, given))


def _totals(estimate: Estimate, model_frame: ModelFrame) -> Totals:
    return Totals(
        statistics.null_deviance(estimate, model_frame), statistics.loglik(estimate, model_frame)
    )
