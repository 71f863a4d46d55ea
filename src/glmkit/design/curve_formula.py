"""Parse a formula whose right side is an expression in columns and named parameters."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from glmkit.design import limits
from glmkit.design.curve import Curve
from glmkit.design.evaluate import computing
from glmkit.design.expression import parse
from glmkit.design.formula import Formula, parse_formula
from glmkit.design.syntax import STRING
from glmkit.errors import InputError, listed, shown

MOST_PARAMETERS = 100
_TOKEN = re.compile(rf"{STRING}|`[^`]*`|[\d.]+[eE][-+]\d+|[\w.\u0300-\U0010ffff]+|\S")
# Calls that give no single column of numbers, and so are terms beside the curve.
_TERM = re.compile(r"(s|te|C|factor|as\.factor|ordered|bs|ns|cr|cc|poly|offset)\s*\(")


def starts_of(parameters: object) -> dict[str, float | None]:
    """Check the `parameters` of `glm`, and return each name with any starting value."""
    parameters = [parameters] if isinstance(parameters, str) else parameters
    if isinstance(parameters, Mapping | pd.Series):
        pairs = list(parameters.items())
    elif isinstance(parameters, list | tuple | pd.Index | np.ndarray):
        pairs = [(name, None) for name in parameters]
    else:
        pairs = []
    if not (0 < len(pairs) <= MOST_PARAMETERS and all(isinstance(k, str) for k, _ in pairs)):
        raise InputError(
            f'parameters must be from 1 to {MOST_PARAMETERS} names, as in ["a", "b"], or names '
            f'with starting values, as in {{"a": 0.9, "b": None}}, not {shown(parameters)}.'
        )
    for name, start in pairs:
        if not (start is None or (isinstance(start, Real) and math.isfinite(start))):
            raise InputError(
                f"The starting value of {shown(name)} must be a finite number, not "
                f"{shown(start)}. Give None to have one found."
            )
    if twice := [name for name, count in Counter(k for k, _ in pairs).items() if count > 1]:
        raise InputError(f"parameters names {listed(twice)} more than once. Give each name once.")
    return {str(name): None if start is None else float(start) for name, start in pairs}


def parse_curve(
    text: str, columns: Collection[str], starts: dict[str, float | None], intercept: bool = False
) -> Formula:
    """Parse y ~ curve, with any random effects, smooths, factors or offsets added to the curve.

    Each parameter becomes a term. One that has the name of a column hides it.
    """
    if not isinstance(text, str) or len(text) > limits.FORMULA_LENGTH:
        return parse_formula(text, columns)  # which says what is wrong
    left, *rights = _split(text, "~")
    if len(rights) != 1 or not rights[0][1:].strip():
        raise InputError(
            f"The formula {shown(text)} needs a response, one ~ and a curve, as in 'y ~ b * a**x'."
        )
    right, *absorbed = _split(rights[0][1:], "|")
    summands = _split(right, "+-")
    terms = [summand for summand in summands if _is_term(summand, starts)]
    written = "".join(summand for summand in summands if summand not in terms).strip()
    expression = parse(written.removeprefix("+") or "0", {*columns, *starts})
    if unused := [name for name in starts if name not in expression.columns]:
        raise InputError(
            f"The curve {shown(expression.text)} does not use {listed(unused)}. Write each of the "
            "parameters in it, or leave that name out of them."
        )
    curve = Curve.of(expression, starts)
    with computing(expression):
        ones = np.ones((1, len(starts)))
        curve.evaluate(ones, [np.ones(1)] * len(curve.leaves), ones[..., None].copy())
    added = "".join(f" + {term.strip().removeprefix('+')}" for term in terms)
    rest = parse_formula(f"{left}~ {intercept:d}{added} {''.join(absorbed)}", columns)
    for response in rest.responses:
        if response.is_column and response.text in expression.columns:
            raise InputError(
                f"{shown(response.text)} is on both sides of ~. Remove it on the right."
            )
    first, others = rest.terms[:intercept], rest.terms[intercept:]
    every = (*first, *((term,) for term in curve.terms), *others)
    return replace(rest, text=text, terms=every, curve=curve)


def _split(text: str, symbols: str) -> list[str]:
    """Cut a text before each of these binary operators that is outside all brackets."""
    cuts, depth, after_operand = [0], 0, False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if not depth and after_operand and token in symbols:
            cuts.append(match.start())
        depth += (token in "([{") - (token in ")]}")
        after_operand = token not in "+-*/^%<>=!&|~,:([{"
    return [text[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True)]


def _is_term(summand: str, parameters: Iterable[str]) -> bool:
    summand = summand.strip().removeprefix("+").strip()
    words = {token.strip("`") for token in _TOKEN.findall(re.sub(r"\w+\s*=(?!=)", "", summand))}
    bracketed = summand.startswith("(") and summand.endswith(")")
    if bracketed and len(_split(summand, "*/^")) == 1 and len(_split(summand[1:-1], "|")) > 1:
        if varying := [name for name in parameters if name in words]:
            raise InputError(
                f"A random effect is added to the curve, and cannot hold the parameter "
                f"{listed(varying)}. Write (1 | group) for a shift, or (0 + x | group) for a slope."
            )
        return True
    call = _TERM.match(summand)
    return call is not None and (words - {call[1]}).isdisjoint(parameters)
