"""What the summary says of a transformed response, with its curve in the original units."""

from __future__ import annotations

import ast
import math

from glmkit.design.expression import Expression
from glmkit.errors import shown
from glmkit.families.links import Identity
from glmkit.model.estimate import Estimate
from glmkit.report.text import number

_TERMS = 8  # a longer equation would only repeat the table
_LOGS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


def remarks(estimate: Estimate) -> list[str]:
    left, transform = estimate.spec.left, estimate.transform
    if not (left and transform):
        written = estimate.spec.formula.responses[0]
        if written.is_column or estimate.family.response != "number":
            return []
        return [
            f"The response is {shown(written.text)} itself, and is not transformed back: "
            "predictions, the log-likelihood and AIC are on that scale."
        ]
    y, curve = left.response.text, transform.curve
    found = [
        f"Coefficients, deviance and dispersion are on the scale of {left.text}. Predictions, the "
        f"log-likelihood, AIC and BIC are on the scale of {y}."
    ]
    if equation := _equation(estimate):
        found.append(f"Median curve: {equation}")
    if not estimate.has_mean:
        found.append(f'Under this model {y} has no mean; use predict(what="median").')
    elif estimate.spec.censoring:
        found.append("predict() gives the mean under the fitted errors, and not the median.")
    elif transform.smearing_factor and not (
        curve.shift or estimate.spec.submodels or estimate.spec.weights
    ):
        factor = number(transform.smearing_factor)
        found.append(f"predict() gives the mean, which is {factor} times the median, by smearing.")
    else:
        found.append("predict() gives the mean, by smearing, and not the median.")
    if curve.shift:
        found.append(
            f"The added constant makes this a different model from one of {curve.kind}({y}): its "
            f"coefficients depend on that constant and on the units of {y}."
        )
    if left.free:
        found.append("The standard errors take the estimated power as known.")
    if transform.power_interval and math.inf in map(abs, transform.power_interval):
        found.append(
            "The power's interval passes those searched: -3 to 3, or fewer if the response is far "
            "from 1 in size. In that case, divide it by a typical value."
        )
    if math.isnan(transform.log_jacobian):
        found.append(
            f"At {y} = {curve.low:g} there is no density, and so no log-likelihood or AIC."
        )
    return found


def _equation(estimate: Estimate) -> str | None:
    left, transform, design = (
        estimate.spec.left,
        estimate.transform,
        estimate.predictors.designs["mean"],
    )
    assert left and transform
    if design.hidden or estimate.spec.curve or not isinstance(estimate.family.link, Identity):
        return None
    curve, y = transform.curve, left.response.text
    slopes = {
        k: b for k, b in zip(design.names, estimate.coef, strict=False) if b and math.isfinite(b)
    }
    intercept = slopes.pop("Intercept", 0.0) if design.intercept else 0.0
    slopes |= {offset.text: slopes.get(offset.text, 0) + 1 for offset in estimate.spec.offsets}
    if curve.stretch != 1:
        y = f"{curve.stretch:g} {y}"
    if curve.shift:
        y = f"{y} {'+' if curve.shift > 0 else '-'} {abs(curve.shift):g}"
    if curve.power:
        eta = _sum({"": intercept, **slopes})
        inside = _sum({"": 1.0, f"({eta})": curve.power}).replace("1.000", "1", 1)
        return (
            f"{y} = ({eta})^2"
            if curve.kind == "sqrt"
            else f"{y} = ({inside})^{number(1 / curve.power)}"
        )
    log_a = curve.unit * intercept
    factors = [number(math.exp(log_a)) if abs(log_a) < 700 else f"exp({number(log_a)})"]
    for variable in (*design.variables, *estimate.spec.offsets):
        if variable.text in slopes and len(slopes) <= _TERMS and (logged := _logged(variable)):
            factors.append(
                f"{logged[0]}^{number(slopes.pop(variable.text) * curve.unit / logged[1])}"
            )
    if slopes:
        factors.append(f"exp({_sum({k: curve.unit * b for k, b in slopes.items()})})")
    return f"{y} = {' * '.join(factors)}"


def _logged(variable: Expression) -> tuple[str, float] | None:
    """Return x and the natural log of the base, if the variable is a log of x."""
    match variable.tree:
        case ast.Call(func=ast.Name(id=name), args=[inner]) if name in _LOGS:
            x = variable.part(inner)
            return x.text if x.is_column else f"({x.text})", _LOGS[name]
    return None


def _sum(terms: dict[str, float]) -> str:
    parts = [f"{number(b)} {name}".strip() for name, b in terms.items()]
    return " + ".join(parts if len(parts) <= _TERMS else [*parts[:_TERMS], "..."]).replace(
        " + -", " - "
    )
