"""The fitting of a formula's stateful transforms, such as scale and bs, to partitioned rows."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from inspect import signature

import numpy as np

from glmkit.arrays import Floats
from glmkit.design import gaps, limits, smooths
from glmkit.design.column_summary import ColumnSummary
from glmkit.design.columns import Columns, Labels, Numbers
from glmkit.design.evaluate import Evaluator, Orders, State, computing
from glmkit.design.expression import Expression, unwrapped
from glmkit.design.functions import STATEFUL
from glmkit.design.regrouping import LevelExposure, Regrouping, regroups
from glmkit.design.smooth_terms import arguments, by_variables, is_smooth
from glmkit.design.transforms import Basis
from glmkit.execution.base import Partitioned, T
from glmkit.execution.values import Values


@dataclass(frozen=True, eq=False)
class TransformFitter:
    parts: Partitioned[tuple[Columns, Floats | None]]  # complete rows, and any frequencies
    count: int  # of the rows
    state: State = field(default_factory=dict)
    orders: Orders = field(default_factory=dict)
    exposure: Partitioned[Floats | None] | None = None  # of each row, if it is not 1
    numbers: dict[str, Numbers] = field(default_factory=dict)  # any known ranges of columns

    @classmethod
    def of(cls, data: Columns) -> TransformFitter:
        return cls(Partitioned.of((data, None)), len(data))

    def map(self, function: Callable[[Evaluator], T]) -> Partitioned[T]:
        state, orders = self.state, self.orders
        return self.parts.map(lambda part: function(Evaluator(part[0], state, orders)))

    def learn(self, expressions: Iterable[Expression]) -> None:
        """Fit every stateful transform in the expressions, the inner ones first."""
        for within in expressions:
            for node in () if within.is_column else reversed([*ast.walk(within.tree)]):
                match node:
                    case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in STATEFUL:
                        if (key := (within.text, within.part(node).text)) not in self.state:
                            x = self.parts.map(partial(_argument, self.state, first, within))
                            with computing(within):
                                args, options = Evaluator(Columns.none()).options(node, within)
                                self.state[key] = STATEFUL[name](
                                    Values(x.cached()), *args, **options
                                )
                    case ast.Call() if regroups(node):
                        self._learn_levels(node, within)
                    case ast.Call(func=ast.Name(id="relevel"), args=[factor, *_]):
                        self._learn_order(factor, within)
                    case ast.Call(func=ast.Name(id="interaction"), args=factors):
                        for factor in factors:
                            self._learn_order(factor, within)
            if is_smooth([within]) and (within.text, "") not in self.state:
                self.state[within.text, ""] = self._learn_smooth(within)

    def _learn_smooth(self, smooth: Expression) -> smooths.Smooth:
        """Place a smooth's knots. It is centred, unless it is the slope of a number."""
        variables, state = arguments(smooth), self.state
        self.learn([*variables, *by_variables(smooth)])  # as in s(fillna(x, mean(x)))

        def values(part: tuple[Columns, Floats | None]) -> tuple[list[Floats], Floats | None]:
            rows = Evaluator(part[0], state)
            return [rows.numbers(x, "variable of a smooth").values for x in variables], part[1]

        def is_slope(rows: Evaluator) -> bool:
            by = (rows.value(variable) for variable in by_variables(smooth))
            return any(
                isinstance(x, Basis) or (isinstance(x, Numbers) and not x.boolean) for x in by
            )

        with computing(smooth):
            options, centred = _smooth_options(smooth), not self.map(is_slope).first(bool)
            return smooths.learn(self.parts.map(values).cached(), options, centred)

    def _learn_levels(self, node: ast.Call, within: Expression) -> None:
        if (key := (within.text, within.part(node).text)) not in self.state:
            labels = self.map(lambda rows: rows.labels(node, within))
            exposure = self.exposure or self.parts.map(lambda part: part[1])
            (found,) = labels.zip(exposure, LevelExposure.of).sum(lambda each: (each,))
            with computing(within):
                options = Evaluator(Columns.none()).options(node, within)[1]
                self.state[key] = Regrouping.learn(found, options)

    def _learn_order(self, node: ast.expr, within: Expression) -> None:
        """Find a factor's levels in all the rows, so that every part recodes them alike."""
        summaries = self.map(lambda rows: ColumnSummary.of(within.text, rows.labels(node, within)))
        labels = summaries.sum(lambda summary: (summary,))[0].value
        assert isinstance(labels, Labels)
        levels = labels.levels if labels.declared else labels.levels.sort_values()
        self.orders[within.text, within.part(node).text] = levels.tolist()


def _smooth_options(smooth: Expression) -> smooths.Options:
    call = smooth.tree
    assert isinstance(call, ast.Call) and isinstance(call.func, ast.Name)
    constants = ast.Call(call.func, [], [named for named in call.keywords if named.arg != "by"])
    _, options = Evaluator(Columns.none()).options(constants, smooth)
    if not all(variable.columns for variable in arguments(smooth) + by_variables(smooth)):
        raise ValueError("it takes columns, and then options by name, as in s(x, k=10, by=g)")
    return smooths.Options.of(call.func.id, len(call.args), **options)


def planned_basis(variable: Expression) -> Basis | None:
    """Return a spline or polynomial with no rows, and the fewest columns that its call can give."""
    match unwrapped(variable.tree):
        case ast.Call(func=ast.Name(id="poly" | "bs" | "ns" | "cr" | "cc" as name)) as call:
            with computing(variable):
                args, options = Evaluator(Columns.none()).options(call, variable)
                given = signature(STATEFUL[name]).bind(None, *args, **options).arguments
        case _:
            return None
    width = given.get("degree" if name == "poly" else "df")
    if isinstance(knots := given.get("knots"), list):
        width = len(knots)
    if not isinstance(width, int) or not 1 <= width <= limits.BASIS_COLUMNS:
        width = 1  # learning it will give the cause
    spans_intercept = given.get("include_intercept") or given.get("intercept")
    spans_intercept = spans_intercept or (name in ("cr", "cc") and not given.get("constraints"))
    return Basis(dict.fromkeys(range(width), np.empty(0)), 0 if spans_intercept else None)


def _argument(
    state: State, node: ast.expr, within: Expression, part: tuple[Columns, Floats | None]
) -> tuple[Floats, Floats]:
    data, frequency = part
    present = gaps.present(data, node, within)  # as for the mean in fillna(x, mean(x))
    x = Evaluator(data.take(present), state).argument(node, within)
    return x, np.ones(len(x)) if frequency is None else frequency[present]
