"""Wald tests of linear hypotheses written in the coefficients' names, such as "a = 2 * b"."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from glmkit.arrays import Floats
from glmkit.design import limits
from glmkit.errors import InputError, listed, shown
from glmkit.inference import satterthwaite, wald
from glmkit.inference.coefficient_names import with_placeholders
from glmkit.linalg.cholesky import independent
from glmkit.model.estimate import Estimate


@np.errstate(all="ignore")
def test(estimate: Estimate, hypothesis: str | Sequence[str], level: float) -> pd.Series:
    texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise InputError('A hypothesis is text such as "a = b", or a list of such texts.')
    text = ", ".join(map(str, texts))
    rows = _independent(_equations(text, estimate.names), text)
    involved = (rows[:, :-1] != 0).any(axis=0)
    restrictions, values = (
        rows[:, :-1] @ estimate.predictors.original()[estimate.predictors.shown],
        -rows[:, -1],
    )
    if (involved & estimate.aliased).any() or wald.is_infinite(estimate, restrictions):
        names = [estimate.names[j] for j in np.flatnonzero(involved & (estimate.limits != 0))]
        raise InputError(
            f"There is no finite estimate for {listed(names)}, and so no Wald test. Leave out what "
            "is aliased; under separation, use anova() or confint()."
        )
    held = [
        name for name in np.array(estimate.names)[involved].tolist() if name in estimate.at_bound
    ]
    if held or wald.is_held(estimate, restrictions):
        raise InputError(
            f"A constraint holds {listed(held) if held else shown(text)}, which so has no Wald "
            "test. Use confint() or anova()."
        )
    chi_square = wald.chi_square(estimate, restrictions, values)
    if np.isnan(chi_square) and estimate.robust:
        raise InputError(
            f"The robust covariance ({estimate.robust.name}) is singular for {shown(text)}. Test "
            "fewer restrictions than there are clusters, and none on a cluster's own effect."
        )
    statistic, df, p_value = wald.referred(estimate, chi_square, len(rows))
    denominator = {"df_denominator": estimate.df_tests} if estimate.spec.survey else {}
    result = {"statistic": statistic, "df": df, **denominator, "p_value": p_value}
    if estimate.has_satterthwaite:
        found = satterthwaite.test(estimate, chi_square, restrictions)
        result = dict(zip(satterthwaite.COLUMNS, found, strict=True))
    if len(rows) == 1:  # how far the left side is from the right
        gap = restrictions @ estimate.solution.coefficients - values
        se = wald.standard_errors(estimate, restrictions)
        critical = wald.quantile(level, estimate.df_of(restrictions))
        (lower,), (upper,) = wald.symmetric(gap, se, critical)
        result |= {"estimate": gap[0], "se": se[0], "lower": lower, "upper": upper}
    return pd.Series(result, dtype=float, name=text)


def _equations(text: str, names: list[str]) -> Floats:
    """Return a row for each equation: multiples of coefficients and a constant that sum to 0."""

    def linear(node: ast.expr) -> Floats:
        match node:
            case ast.Name(id=name):
                return np.eye(1, len(names) + 1, int(name[1:]))[0]
            case ast.Constant(value=float(number)):
                return number * np.eye(1, len(names) + 1, len(names))[0]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
                return linear(operand) * (-1 if isinstance(op, ast.USub) else 1)
            case ast.BinOp(left=left, op=op, right=right):
                a, b = linear(left), linear(right)
                match op:
                    case ast.Add() | ast.Sub():
                        return a + b if isinstance(op, ast.Add) else a - b
                    case ast.Mult() | ast.Div() if not b[:-1].any():
                        return a * b[-1] if isinstance(op, ast.Mult) else a / b[-1]
                    case ast.Mult() if not a[:-1].any():
                        return a[-1] * b
        raise ValueError

    try:
        if len(text) > limits.FORMULA_LENGTH:
            raise ValueError
        source = re.sub("==?", "==", with_placeholders(text, names))
        rows = []
        for node in ast.parse(f"[{source}]", mode="eval").body.elts:  # type: ignore[attr-defined]
            sides = (
                [node.left, *node.comparators]
                if isinstance(node, ast.Compare)
                else [node, ast.Constant(0.0)]
            )
            rows += [left - right for left, right in pairwise(map(linear, sides))]
        if rows and np.isfinite(rows).all():
            return np.array(rows)
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"The hypothesis {shown(text)} is not linear equations in the coefficients. Write it as "
        'in "a = b", "2 * a - b = 1" or "a = 0, b = 0".'
    )


def _independent(rows: Floats, text: str) -> Floats:
    slopes = rows[:, :-1]
    kept = independent(slopes @ slopes.T, 1e-12)
    mixes = np.linalg.lstsq(slopes[kept].T, slopes.T, rcond=None)[0]
    if not (
        kept.any()
        and np.allclose(rows[kept, -1] @ mixes, rows[:, -1], atol=1e-9 * np.abs(rows[:, -1]).max())
    ):
        raise InputError(
            f"The hypothesis {shown(text)} contradicts itself or restricts no coefficient. Check "
            "its equations."
        )
    return rows[kept]
