"""Any expression in the coefficients, with its standard error by the delta method."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from glmkit.design import derivative, limits
from glmkit.design.expression import Expression, parse
from glmkit.design.functions import FUNCTION_NAMES
from glmkit.errors import InputError, listed, shown
from glmkit.inference import wald
from glmkit.inference.coefficient_names import with_placeholders
from glmkit.model.estimate import Estimate

# I(a * b) is surely meant as a term's name, and would silently multiply two coefficients.
_WORDS = [*(name for name in FUNCTION_NAMES if name != "I"), "pi"]


@np.errstate(all="ignore")
def estimated(estimate: Estimate, text: str, level: float) -> tuple[pd.Series, list[str]]:
    """Return an expression's estimate and interval, and the coefficients in it at a bound."""
    expression = _parsed(text, estimate.names)
    involved = np.array([int(name[1:]) for name in expression.columns])
    names, predictors = [estimate.names[j] for j in involved], estimate.predictors
    places = predictors.shown[involved]
    # Under separation, a combination of infinite coefficients may have a finite estimate.
    finite = estimate.restrictions.exact(predictors.to_original(estimate.solution.coefficients))
    try:
        at = dict(zip(expression.columns, finite[places], strict=True))
        value, slopes = derivative.value_and_gradient(expression, at)
    except (ValueError, TypeError):
        raise _not_an_expression(text) from None
    gradient = (slopes @ predictors.original().tocsr()[places])[None]
    if (lacking := estimate.limits[involved] != 0).any() and (
        estimate.aliased[involved].any()
        or derivative.degree(expression.tree, expression.aliases) > 1
        or wald.is_infinite(estimate, gradient)
    ):
        raise InputError(
            f"There is no finite estimate for {listed(np.array(names)[lacking].tolist())}, and so "
            f"none for {shown(text)}. Leave out what is aliased; under separation, fit with "
            'penalty="firth".'
        )
    if not np.isfinite(value):
        values = ", ".join(f"{shown(k)} = {x:.4g}" for k, x in zip(names, at.values(), strict=True))
        raise InputError(
            f"{shown(text)} is undefined or infinite at the estimates ({values}). Change it."
        )
    se = wald.standard_errors(estimate, gradient) if np.isfinite(gradient).all() else [np.nan]
    df = np.fmin(estimate.df_of(gradient), np.inf)
    table = wald.z_table(estimate, np.array([value]), np.array(se), level, df)
    held = [name for name in names if estimate.at_bound.get(name, "fixed") != "fixed"]
    return table.iloc[0][["estimate", "se", "lower", "upper"]].rename(text), held


def _parsed(text: object, names: list[str]) -> Expression:
    if not isinstance(text, str) or len(text) > limits.FORMULA_LENGTH:
        raise _not_an_expression(text)
    source = with_placeholders(text, names, _WORDS)
    try:
        expression = parse(source, re.findall(r"\bb\d+\b", source))
    except InputError:  # whose message would name the placeholders
        raise _not_an_expression(text) from None
    if not expression.columns:
        raise _not_an_expression(text)
    return expression


def _not_an_expression(text: object) -> InputError:
    return InputError(
        f"{shown(text)} is not one expression in the coefficients. Write it with their names, "
        'arithmetic and functions such as exp and log, as in "-Intercept / age".'
    )
