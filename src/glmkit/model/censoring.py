"""The arguments `censored` and `truncated`: what they say, and their values on some rows."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from glmkit.arrays import Floats, Mask
from glmkit.design.columns import Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.design.expression import Expression, parse, unwrapped
from glmkit.distributions.transformed import ResponseTransform
from glmkit.errors import InputError, listed, shown
from glmkit.families.base import Family
from glmkit.families.censored import Censored, Record
from glmkit.families.truncated_counts import TruncatedNegativeBinomial
from glmkit.sources.base import Rows

SIDES = ("left", "right")
_EXAMPLES = {
    "censored": '{"right": "status == 0"}',
    "truncated": '{"left": 0}',
    "recorded": '{"right": 365}',
}
# The comparisons of the response with a limit that say on which side it was censored.
_AT_LIMIT = {"left": (ast.Eq, ast.LtE, ast.Lt), "right": (ast.Eq, ast.GtE, ast.Gt)}


def arguments(censored: object, truncated: object) -> dict[str, str | float]:
    """Return the user's two dicts as further arguments of `Specification.parse`."""
    both = {"censored": censored, "truncated": truncated}
    return {f"{k} {key}": x for k, given in both.items() for key, x in _checked(k, given).items()}


def _checked(argument: str, given: object) -> dict[str, str | float]:
    """Return one of the arguments as a plain dict, or refuse it."""
    keys = (*SIDES, "upper") if argument == "censored" else SIDES
    example = f"as in {argument}={_EXAMPLES[argument]}"
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f"{argument} must be a dict, {example}, not {shown(given)}.")
    if others := [key for key in given if key not in keys]:
        raise InputError(f"{argument} has no key {listed(others)}. It takes {listed(keys)}.")
    found: dict[str, str | float] = {}
    for key, value in given.items():
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if isinstance(value, str):
            found[key] = value
        elif argument == "censored" and value is not None:
            raise InputError(
                f"censored[{shown(key)}] must be a column's name or an expression over columns, "
                f"{example}, not {shown(value) if is_number else type(value).__name__}."
            )
        elif is_number and math.isfinite(value):
            found[key] = float(value)
        elif value is not None and not (is_number and value == _no_limit(key)):
            raise InputError(
                f"{argument}[{shown(key)}] must be a finite number or a column's name, {example}, "
                f"not {shown(value) if is_number else type(value).__name__}."
            )
    return found


def through(function: Callable[[Floats], Floats], y: Floats) -> Floats:
    """Apply a transform or its inverse to responses. The open end of an interval stays open."""
    return function(y) if y.ndim == 1 else np.where(np.isinf(y), y, function(y))


def log_jacobian(curve: ResponseTransform, rows: Rows) -> float:
    """Return what a transform adds to the log-likelihood. Only a density has such a factor."""
    if rows.y.ndim == 1:
        return float(rows.frequencies @ curve.log_slope(rows.y))
    exact = ~Record(*rows.y).censored
    return float(rows.frequencies[exact] @ curve.log_slope(rows.y[0, exact]))


class Limits(NamedTuple):
    """Where new responses would be truncated and censored, on the left and on the right."""

    truncated: dict[str, Expression]
    censored: dict[str, Expression]

    @property
    def columns(self) -> list[str]:
        return [name for sides in self for limit in sides.values() for name in limit.columns]

    def values(self, evaluator: Evaluator) -> Floats:
        """Return the four limits of each row."""
        if absent := [name for name in self.columns if name not in evaluator.data.named]:
            raise InputError(
                f"The fit did not keep {listed(absent)}. Pass the data, to read those limits."
            )
        found = np.array([x for sides in self for x in _limits(sides, evaluator)])
        bad = (found[0] >= found[1]) | (found[2] >= found[3])
        rule = "A left limit must be below the right one"
        evaluator.data.refuse(bad, found[::2].max(axis=0), rule, "Correct those limits.")
        return found


@dataclass(frozen=True, eq=False)
class Censoring:
    """How a response was recorded."""

    censored: dict[str, Expression]  # the conditions left and right, and the column upper
    truncated: dict[str, Expression]  # the limits left and right

    @classmethod
    def of(cls, given: Mapping[str, Expression]) -> Censoring | None:
        censored, truncated = (
            {key: given[f"{k} {key}"] for key in (*SIDES, "upper") if f"{k} {key}" in given}
            for k in ("censored", "truncated")
        )
        return cls(censored, truncated) if censored or truncated else None

    @property
    def columns(self) -> list[str]:
        expressions = (*self.censored.values(), *self.truncated.values())
        return [name for expression in expressions for name in expression.columns]

    @property
    def texts(self) -> dict[str, dict[str, str]]:
        """Both arguments, with each expression as text."""
        return {k: {key: e.text for key, e in given.items()} for k, given in vars(self).items()}

    def described(self) -> Iterator[tuple[str, str]]:
        """Yield the lines of the summary's heading."""
        if self.censored:
            yield (
                "Censored",
                "; ".join(
                    f"between the response and {e.text}" if k == "upper" else f"{k} where {e.text}"
                    for k, e in self.censored.items()
                ),
            )
        if self.truncated:
            yield "Truncated", "; ".join(f"{k} at {e.text}" for k, e in self.truncated.items())

    def wrapped(self, family: Family, trials: bool) -> Family:
        """Return the family of the recorded response, if this one has a distribution function."""
        subject = f"The {family.name} family cannot be censored or truncated"
        if family.quasi:
            raise InputError(
                f"{subject}, since it has no distribution function. Use one with a likelihood, "
                "such as negative_binomial, gamma or beta."
            )
        if family.response != "number" and not (family.response == "binary" and trials):
            advice = "Give the trials" if family.response == "binary" else "Leave that argument out"
            raise InputError(f"{subject} here, since classes and shares have no limits. {advice}.")
        found = Censored.of(family)
        if "left" in self.truncated and TruncatedNegativeBinomial.suits(found):
            return TruncatedNegativeBinomial.of(family)
        return found

    def with_open_ends(self, data: Columns, response: Expression) -> Columns:
        """Return the rows with a missing upper end made infinite, so that none is dropped."""
        upper = self.censored.get("upper")
        column = data.named[upper.text] if upper and upper.is_column else None
        if not (upper and isinstance(column, Numbers)) or upper.text in response.columns:
            return data
        for name in response.columns:
            if (missing := data.named[name].missing()) is not None:
                data.refuse(
                    missing & np.isfinite(column.values),
                    column.values,
                    f"Where {shown(name)} is missing, {shown(upper.text)} must be missing too",
                    f"If such a row has no lower end, give {shown(name)} the upper one and mark "
                    'the row with censored={"left": ...}.',
                )
        filled = Numbers.of(np.where(np.isnan(column.values), np.inf, column.values))
        return replace(data, named=data.named | {upper.text: replace(filled, unit=column.unit)})

    def record(self, y: Floats, name: str, evaluator: Evaluator) -> Record:
        """Return what is known of the responses, which were recorded as y."""
        data, lower, upper = evaluator.data, y, y
        if end := self.censored.get("upper"):
            upper = _limit(end, evaluator)
            rule = f"The upper end, {shown(end.text)}, must not be below {shown(name)}"
            data.refuse(upper < y, upper, rule, "Give both the same value where it is exact.")
        left, right = (self._holds(side, evaluator) for side in SIDES)
        if left is not None and right is not None:
            rule = f"{shown(name)} cannot be censored on both sides in one row"
            data.refuse(left & right, y, rule, "Correct the conditions in censored.")
        lower = lower if left is None else np.where(left, -np.inf, lower)
        upper = upper if right is None else np.where(right, np.inf, upper)
        return Record(lower, upper, *_limits(self.truncated, evaluator))

    def check_within(self, record: Record, y: Floats, name: str, atom: Mask, data: Columns) -> None:
        """Refuse a response that truncation rules out. An `atom` has a probability of its own."""
        advice = "Correct the limit in truncated, or remove those rows."
        lower, upper, floor, ceiling, _ = record
        if limit := self.truncated.get("left"):
            bad = (upper < floor) | ((upper == floor) & (atom | record.censored))
            rule = f"{shown(name)} is truncated on the left, so it must be above {limit.text}"
            data.refuse(bad, y, rule, advice)
        if limit := self.truncated.get("right"):
            bad = (lower > ceiling) | ((lower == ceiling) & ~atom & record.censored)
            rule = f"{shown(name)} is truncated on the right, so it must not pass {limit.text}"
            data.refuse(bad | (floor >= ceiling), y, rule, advice)

    def limits(self, response: Expression, recorded: object) -> Limits:
        """Return the limits of new rows: the fit's own if `recorded` is True, or else those."""
        if recorded is True:
            return Limits(self.truncated, self._limits_of_censoring(response))
        given = {
            side: Expression.column(x) if isinstance(x, str) else parse(str(x), ())
            for side, x in _checked("recorded", recorded).items()
        }
        return Limits(self.truncated, given)

    def _limits_of_censoring(self, response: Expression) -> dict[str, Expression]:
        """Return the limits at which any row would be censored, if the conditions state them."""
        found = {}
        for side, condition in self.censored.items():
            match unwrapped(condition.tree):
                case ast.Compare(left=left, ops=[op], comparators=[right]) if (
                    isinstance(op, _AT_LIMIT.get(side, ()))
                    and condition.part(left).text == response.text
                    and not set(condition.part(right).columns) & set(response.columns)
                ):
                    found[side] = condition.part(right)
                case _:
                    raise InputError(
                        f"{shown(condition.text)} does not say at what value an uncensored row "
                        "would have been censored. Give the limits, as numbers or columns, as in "
                        f"recorded={_EXAMPLES['recorded']}, or recorded={{}} for none."
                    )
        return found

    def _holds(self, side: str, evaluator: Evaluator) -> Mask | None:
        if not (condition := self.censored.get(side)):
            return None
        values = evaluator.numbers(condition, f"condition for {side} censoring").values
        evaluator.data.refuse(
            (values != 0) & (values != 1),
            values,
            f"The condition for {side} censoring, {shown(condition.text)}, must be true or false",
            f"Write a comparison, as in censored={_EXAMPLES['censored']}.",
        )
        return np.asarray(values == 1)


def _limits(given: Mapping[str, Expression], evaluator: Evaluator) -> tuple[Floats, Floats]:
    """Return the left and the right limit of each row, which are infinite where there is none."""
    left, right = (
        _limit(given[side], evaluator)
        if side in given
        else np.broadcast_to(_no_limit(side), len(evaluator.data))
        for side in SIDES
    )
    return left, right


def _no_limit(side: str) -> float:
    return -math.inf if side == "left" else math.inf


def _limit(expression: Expression, evaluator: Evaluator) -> Floats:
    """Evaluate a limit. Unlike other columns, one of limits may hold infinities."""
    column = evaluator.data.named[expression.text] if expression.is_column else None
    if isinstance(column, Numbers):
        return column.values
    return evaluator.numbers(expression, "limit").values
