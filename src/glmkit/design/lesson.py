"""The rows that a formula learns from, in parts, and the state of its transforms."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from glmkit.arrays import Floats
from glmkit.design.columns import Columns
from glmkit.design.evaluate import Evaluator, State, computing
from glmkit.design.expression import Expression
from glmkit.design.functions import LEARNT
from glmkit.parts.base import Parts, T
from glmkit.parts.values import Values


@dataclass(frozen=True, eq=False)
class Lesson:
    parts: Parts[tuple[Columns, Floats | None]]  # complete rows, and any frequencies
    count: int  # of the rows
    state: State = field(default_factory=dict)

    @classmethod
    def of(cls, data: Columns) -> Lesson:
        return cls(Parts.of((data, None)), len(data))

    def map(self, function: Callable[[Evaluator], T]) -> Parts[T]:
        state = self.state
        return self.parts.map(lambda part: function(Evaluator(part[0], state)))

    def learn(self, expressions: Iterable[Expression]) -> None:
        """Each transform within them, the inner ones first."""
        for within in expressions:
            for node in () if within.is_column else reversed([*ast.walk(within.tree)]):
                match node:
                    case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in LEARNT:
                        if (key := (within.text, within.part(node).text)) not in self.state:
                            x = self.parts.map(partial(_argument, self.state, first, within))
                            with computing(within):
                                args, options = Evaluator(Columns.none()).options(node, within)
                                self.state[key] = LEARNT[name](Values(x.cached()), *args, **options)


def _argument(
    state: State, node: ast.expr, within: Expression, part: tuple[Columns, Floats | None]
) -> tuple[Floats, Floats]:
    data, frequency = part
    x = Evaluator(data, state).argument(node, within)
    return x, np.ones(len(x)) if frequency is None else frequency
