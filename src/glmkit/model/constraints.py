"""A model's bounds and monotone terms, as linear constraints on its coefficients."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from glmkit.arrays import Floats, Integers, Mask
from glmkit.design.absorbed import Absorbed
from glmkit.design.design import Design
from glmkit.design.factors import Coding, Factor
from glmkit.errors import InputError, listed, shown, unknown
from glmkit.linalg.constraints import Constraints
from glmkit.model.predictors import LinearPredictors
from glmkit.model.smooths import SmoothTerm
from glmkit.solver.constrained import active_rows
from glmkit.solver.problem import Solution

Bounds: TypeAlias = Mapping[str, tuple[float | None, float | None]]
Kind: TypeAlias = Literal["lower", "upper", "fixed", "tied"]

_SPANS = 8  # between two knots. The conditions lose 1 / 64 of what one span would
_MOST_VALUES = 1 << 26  # in the matrix of the constraints


class Tie(NamedTuple):
    """Two neighbouring levels of a monotone factor."""

    factor: str  # with any sub-model, and the rest of any interaction
    first: str
    second: str


class Rule(NamedTuple):
    """One constraint in the data's units: weights @ b[columns] >= limit."""

    columns: Integers
    weights: Floats
    limit: float = 0.0
    kind: Kind = "tied"
    subject: int | None = None  # the coefficient that it holds, where there is one
    tie: Tie | None = None


def checked(bounds: Any) -> Bounds:
    """Return the limits as floats, with None in place of any infinity."""
    if not isinstance(bounds, Mapping):
        raise InputError(
            f'bounds must be a dict such as {{"age": (0, None)}}, not {type(bounds).__name__}.'
        )
    found = {}
    for name, pair in bounds.items():
        ends = list(pair) if isinstance(pair, tuple | list | np.ndarray) else []
        if len(ends) != 2 or not all(x is None or _is_number(x) for x in ends):
            raise InputError(
                f"The bounds of {shown(name)} must be (low, high), each a number or None, not "
                f"{shown(pair)}. To fix a coefficient, give two equal limits."
            )
        low, high = (-math.inf if ends[0] is None else ends[0]), ends[1]
        if not (
            low <= (math.inf if high is None else high) and low < math.inf and high != -math.inf
        ):
            raise InputError(
                f"No number lies within the bounds of {shown(name)}, {shown(pair)}. Give the lower "
                "limit first, and None for no limit."
            )
        low, high = (None if x is None or math.isinf(x) else float(x) for x in ends)
        found[str(name)] = low, high
    return found


def _is_number(x: object) -> bool:
    return isinstance(x, Real) and not isinstance(x, bool) and not math.isnan(x)


def constrained(predictors: LinearPredictors, bounds: Bounds) -> LinearPredictors:
    """Return the predictors with their constraints, in working units, if they have any."""
    _refuse_ordered_groups(predictors)
    if not (rules := _rules(predictors, bounds)):
        return predictors
    _check_size(len(rules) * len(predictors.names))
    given = _matrix(rules, len(predictors.names))
    constraints = Constraints.of(given.rows @ predictors.original(), given.limits, given.equal)
    _check_feasible(given, rules, predictors.names)
    if _involves_large_factor(predictors, constraints):
        predictors.require_dense(
            "A constraint on the levels of a large factor", "Leave it out, or merge levels."
        )
        predictors = replace(predictors, absorbed=None)
    return replace(predictors, constraints=constraints)


@dataclass(frozen=True, eq=False)
class Restrictions:
    """What a fit's constraints say of its coefficients. Vectors cover all of them."""

    rules: list[Rule]
    active: list[Rule]
    count: int

    @classmethod
    def of(cls, predictors: LinearPredictors, bounds: Bounds, solution: Solution) -> Restrictions:
        if not predictors.constraints:
            return cls([], [], predictors.parts[-1].stop)
        rules, count = _rules(predictors, bounds), len(predictors.names)
        active = active_rows(predictors.constraints, predictors.regressors(), solution)
        return cls(rules, [rule for rule, on in zip(rules, active, strict=True) if on], count)

    @cached_property
    def held(self) -> dict[int, Kind]:
        """The coefficients that are at a bound, or tied to another level."""
        if not (named := [rule for rule in self.active if rule.tie or rule.subject is not None]):
            return {}
        face = _matrix(named, self.count).face
        found: dict[int, Kind] = dict.fromkeys(face.held[~face.slopes.any(axis=1)].tolist(), "tied")
        for rule in sorted(named, key=lambda rule: rule.kind != "tied"):
            if rule.subject is not None:
                found[rule.subject] = rule.kind
        return dict(sorted(found.items()))

    @property
    def fixed(self) -> Mask:
        """Which coefficients have equal limits, and so are offsets in all but name."""
        return np.isin(
            np.arange(self.count), [r.columns[0] for r in self.rules if r.kind == "fixed"]
        )

    def exact(self, b: Floats) -> Floats:
        """Return coefficients in the data's units, with no rounding error in those at a bound."""
        for rule in self.active:
            if len(rule.columns) == 1:
                b[rule.columns] = rule.limit / rule.weights + 0.0
        return b

    @property
    def ties(self) -> list[Tie]:
        return [rule.tie for rule in self.active if rule.tie]

    @cached_property
    def ranges(self) -> Floats:
        """The least and the greatest value that bounds and orders leave each coefficient."""
        low, high = np.repeat([[-np.inf], [np.inf]], self.count, axis=1)
        for columns, weights, limit, kind, *_ in (*self.rules, *self.rules[::-1], *self.rules):
            if len(columns) == 1:
                (j,), end = columns, limit / weights[0] + 0.0
                low[j] = max(low[j], end) if weights[0] > 0 else low[j]
                high[j] = min(high[j], end) if weights[0] < 0 or kind == "fixed" else high[j]
            elif len(columns) == 2 and weights.sum() == 0:
                below, above = columns[weights.argsort()]
                low[above], high[below] = low[columns].max(), high[columns].min()
        return np.array([low, high])


def _rules(predictors: LinearPredictors, bounds: Bounds) -> list[Rule]:
    rules, one = [], np.ones(1)
    for name, (low, high) in bounds.items():
        if name not in predictors.shown_names:
            raise unknown("coefficient to bound", name, predictors.shown_names)
        j = int(predictors.shown[predictors.shown_names.index(name)])
        if low is not None:
            rules.append(Rule(np.array([j]), one, low, "fixed" if low == high else "lower", j))
        if high is not None and high != low:
            rules.append(Rule(np.array([j]), -one, -high, "upper", j))
    for role, part in zip(predictors.roles, predictors.parts, strict=True):
        design, prefix = predictors.designs[role.formula], f"{role.name}:" if role.name else ""
        for factor in design.factors.values():
            rules += _of_levels(design, factor, part.start, prefix) if factor.monotone else []
    return rules + [rule for smooth in predictors.smooths for rule in _of_smooth(smooth)]


def _of_levels(design: Design, factor: Factor, start: int, prefix: str) -> Iterator[Rule]:
    """Order the levels' effects within each cell of the factors that they interact with.

    Where the factor multiplies a number, its slopes on that number are ordered.
    """
    involving = [block for block in design.column_blocks if factor.name in block.codings]
    for keys in dict.fromkeys(block.keys for block in involving):
        blocks = [block for block in involving if block.keys == keys]
        others = [
            *{name: None for block in blocks for name in block.codings if name != factor.name}
        ]
        shape = [len(design.factors[name].levels) for name in others]
        columns = start + np.concatenate([block.positions for block in blocks])
        _check_size(math.prod(shape) * len(factor.levels) * len(columns))
        for cell in np.ndindex(*shape):
            codes = {name: np.array([k]) for name, k in zip(others, cell, strict=True)}
            codes[factor.name] = factor.ranked
            effects = np.hstack([_coded(block.codings, codes) for block in blocks])
            within = [
                f"{design.factors[k].label}[{design.factors[k].levels[codes[k][0]]}]"
                for k in others
            ]
            name = prefix + ":".join([factor.label, *(key[0] for key in keys), *within])
            levels = [str(level) for level in factor.levels[factor.ranked]]
            reference = np.flatnonzero(~effects.any(axis=1)).max(initial=0)
            for k, step in enumerate(np.diff(effects, axis=0)):
                # Of the two levels, it is the one further from the reference that counts as tied.
                further = effects[k + (k >= reference)]
                one_hot = np.isin(effects[k : k + 2], (0, 1)).all() and further.sum() == 1
                subject = int(columns[further.argmax()]) if one_hot else None
                if (used := step != 0).any():
                    weights = step[used] if factor.monotone == "increasing" else -step[used]
                    yield Rule(
                        columns[used], weights, 0.0, "tied", subject, Tie(name, *levels[k : k + 2])
                    )


def _of_smooth(smooth: SmoothTerm) -> Iterator[Rule]:
    """Keep a spline's slope to one sign everywhere, by its Bernstein coefficients on short spans.

    On each span the slope is a quadratic, which lies between its three coefficients. The middle
    ones suffice: the slope is smooth, so each of the others is an average of two of them.
    """
    if not smooth.basis.monotone:
        return
    (margin,), ends = smooth.basis.margins, np.linspace(0, 1, _SPANS + 1)
    a, b = ends[:-1], ends[1:]
    powers = np.column_stack([0 * a, np.ones(_SPANS), a + b, 3 * a * b])
    slopes = np.vstack(powers @ margin.splines.coefficients[1:-1])[:, -len(smooth.columns) :]
    if smooth.basis.means is None:  # the first spline is the constant, whose slope is rounding
        slopes[:, 0] = 0
    for row in slopes if smooth.basis.monotone == "increasing" else -slopes:
        yield Rule(smooth.columns, row)


def _coded(codings: Mapping[str, Coding], codes: Mapping[str, Integers]) -> Floats:
    """Return the columns of some factors' product, first factor fastest, at these levels."""
    product = np.ones((1, 1))
    for name, coding in codings.items():
        rows = np.pad(coding.matrix.toarray(), [(0, 1), (0, 0)])[coding.row_of_level[codes[name]]]
        outer = rows[:, :, None] * product[:, None, :]
        product = outer.reshape(len(outer), -1)
    return product


def _matrix(rules: list[Rule], count: int) -> Constraints:
    rows = np.zeros((len(rules), count))
    for row, rule in zip(rows, rules, strict=True):
        row[rule.columns] = rule.weights
    equal = np.array([rule.kind == "fixed" for rule in rules], bool)
    return Constraints(rows, np.array([rule.limit for rule in rules]), equal)


def _involves_large_factor(predictors: LinearPredictors, constraints: Constraints) -> bool:
    """Tell whether any row has a coefficient that the solver would otherwise eliminate."""
    if not (absorbed := predictors.absorbed):
        return False
    x, involved = predictors.regressors(), np.count_nonzero(constraints.rows, axis=0)
    in_raw = [abs(coding) @ involved[part] for coding, part in zip(x.codings, x.parts, strict=True)]
    factors = absorbed.crossed or (absorbed,)
    with_intercept = bool(absorbed.crossed and involved[0])
    return with_intercept or any(raw[factor.slots].any() for raw in in_raw for factor in factors)


def _refuse_ordered_groups(predictors: LinearPredictors) -> None:
    designs, random = predictors.designs.values(), predictors.random
    terms = [v.term for design in designs for v in design.variables if isinstance(v, Absorbed)]
    terms += [grouping.variables for grouping in random.design.groupings] if random else []
    for variable in (variable for term in terms for variable in term):
        if any(getattr(node, "arg", None) == "monotone" for node in ast.walk(variable.tree)):
            raise InputError(
                f"The effects of a factor after a bar cannot be ordered, as {shown(variable.text)} "
                "asks. Make it an ordinary term, or leave monotone out."
            )


def _check_size(values: int) -> None:
    if values > _MOST_VALUES:
        raise InputError(
            f"The constraints times the coefficients would number {values:,}; the limit is "
            f"{_MOST_VALUES:,}. Merge the levels of a monotone factor, as with cut()."
        )


def _check_feasible(given: Constraints, rules: list[Rule], names: list[str]) -> None:
    if not given.limits.any() or all(len(rule.columns) == 1 for rule in rules):
        return
    shortfall = given.shortfall(given.nearest(np.zeros(len(names))).point)
    if not shortfall.max() <= 1e-9 * np.abs(given.limits).max():
        ordered = np.concatenate([rule.columns for rule in rules if rule.kind == "tied"])
        bounded = {
            names[r.columns[0]]: 0 for r in rules if r.kind != "tied" and r.columns[0] in ordered
        }
        raise InputError(
            f"The bounds of {listed([*bounded])} contradict the order "
            "of a monotone term. Widen them, or leave monotone out."
        )
