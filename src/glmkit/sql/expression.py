"""SQL expressions on which NumPy's functions work, so that the code of a formula also writes it.

A constant stays a plain number or string, and NaN stands for NULL. No operation raises an error in
a database: outside its domain it gives NULL.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

Value: TypeAlias = Any  # an `Sql` or a constant
Kind: TypeAlias = Literal["number", "condition", "text"]

NULL = np.nan
FUNCTIONS: dict[object, Callable[..., Value]] = {}  # for each of NumPy's and SciPy's
_LONGEST_CHAIN = 50  # databases limit the depth of an expression, to which each operator adds


class Rank(IntEnum):
    """How tightly an expression holds together."""

    LOGIC, COMPARISON, SUM, PRODUCT, ATOM = range(5)


class Name(NamedTuple):
    """The name of a column of the data."""

    text: str


@dataclass(frozen=True, eq=False, repr=False)
class Sql(NDArrayOperatorsMixin):
    """Some text with a {} for each of its parts. Users' names and levels are only ever parts."""

    form: str
    parts: Sequence[Value]
    kind: Kind = "number"
    rank: Rank = Rank.ATOM
    ndim = 1  # as a column has

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Value, **options: Any) -> Value:
        known = method == "__call__" and ufunc in FUNCTIONS
        return FUNCTIONS[ufunc](*map(_plain, inputs)) if known else NotImplemented

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Value:
        known = function in FUNCTIONS
        return FUNCTIONS[function](*map(_plain, args), **options) if known else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("only a database can tell whether this is true")


@dataclass(frozen=True, eq=False, repr=False)
class Case(Sql):
    subject: Value = None  # whose value the branches give; without one they give conditions
    branches: Sequence[tuple[Value, Value]] = ()
    otherwise: Value = NULL

    @property
    def is_table(self) -> bool:
        """Whether all that it can give are constants."""
        results = (self.otherwise, *(result for _, result in self.branches))
        return all(x.is_table if isinstance(x, Case) else is_constant(x) for x in results)


def is_constant(x: Value) -> bool:
    return not isinstance(x, Sql)


def equals(x: Value, constant: Value) -> bool:
    """Tell whether x is a constant and is this one, counting NULL as one."""
    if isinstance(x, Sql) or isinstance(constant, Sql):
        return False
    return bool(x == constant or (x != x and constant != constant))


def kind_of(x: Value) -> Kind:
    if isinstance(x, Sql):
        return x.kind
    return "text" if isinstance(x, str) else "condition" if isinstance(x, bool) else "number"


def _plain(x: Value) -> Value:
    return x.item() if isinstance(x, np.ndarray | np.generic) else x


def as_number(x: Value) -> Value:
    if is_constant(x):
        return float(_plain(x))
    return looked_up(x, {True: 1.0, False: 0.0}) if x.kind == "condition" else x


def as_condition(x: Value) -> Value:
    if is_constant(x):
        return x if x != x else bool(x)
    return x if x.kind == "condition" else compared(x, "<>", 0)


def call(name: str, *arguments: Value) -> Sql:
    return Sql(f"{name}({', '.join('{}' for _ in arguments)})", [*map(as_number, arguments)])


def slot(x: Value, least: int) -> str:
    """Return the place for an operand, in brackets unless it holds together tightly enough."""
    return "({})" if isinstance(x, Sql) and x.rank < least else "{}"


def chain(symbol: str, operands: Sequence[Value], rank: Rank, kind: Kind = "number") -> Value:
    """Join some operands by an operator that works from the left."""
    if len(operands) == 1:
        return operands[0]
    if len(operands) > _LONGEST_CHAIN:
        halves = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        return chain(symbol, [chain(symbol, half, rank, kind) for half in halves], rank, kind)
    slots = (slot(x, rank + (k > 0 or rank < Rank.SUM)) for k, x in enumerate(operands))
    return Sql(symbol.join(slots), operands, kind, rank)


def total(terms: Iterable[Value], between: str = " + ") -> Value:
    terms = [*map(as_number, terms)]
    constant = float(sum(filter(is_constant, terms)))
    others = [x for x in terms if not is_constant(x)]
    return chain(between, [constant] * (constant != 0 or not others) + others, Rank.SUM)


def compared(a: Value, symbol: str, b: Value) -> Sql:
    whole = (int(x) if isinstance(x, float) and abs(x) < 1e15 and x % 1 == 0 else x for x in (a, b))
    return chain(f" {symbol} ", [*whole], Rank.COMPARISON, "condition")


def case(branches: Iterable[tuple[Value, Value]], otherwise: Value = NULL) -> Value:
    """Return the result of the first condition that holds."""
    kept = []
    for test, result in branches:
        if not is_constant(test := as_condition(_plain(test))):
            kept.append((test, result))
        elif test is True:
            otherwise = result
            break
    while kept and equals(kept[-1][1], otherwise):
        kept.pop()
    return _case(None, kept, otherwise)


def looked_up(subject: Value, table: Mapping[Any, Value], otherwise: Value = NULL) -> Value:
    """Return the table's entry for the subject's value."""
    if is_constant(subject):
        return table.get(subject, otherwise)
    if isinstance(subject, Case) and subject.is_table:  # the two tables become one
        last = looked_up(subject.otherwise, table, otherwise)
        branches = [(k, looked_up(x, table, otherwise)) for k, x in subject.branches]
        if subject.subject is None:
            return case(branches, last)
        return looked_up(subject.subject, dict(branches), last)
    return _case(subject, [x for x in table.items() if not equals(x[1], otherwise)], otherwise)


def _case(subject: Value, branches: Sequence[tuple[Value, Value]], otherwise: Value) -> Value:
    branches, otherwise = [(k, _plain(x)) for k, x in branches], _plain(otherwise)
    if not branches:
        return otherwise
    kinds = {kind_of(x) for x in (otherwise, *(x for _, x in branches)) if not equals(x, NULL)}
    head, tail = (
        [] if subject is None else [subject],
        [] if equals(otherwise, NULL) else [otherwise],
    )
    between = "\n    " if len(branches) > 3 else " "
    form = "CASE" + f" {slot(subject, Rank.SUM)}" * len(head)
    form += f"{between}WHEN {{}} THEN {{}}" * len(branches) + " ELSE {}" * len(tail) + " END"
    parts = [*head, *(x for branch in branches for x in branch), *tail]
    kind = kinds.pop() if len(kinds) == 1 else "number"
    return Case(form, parts, kind, Rank.ATOM, subject, branches, otherwise)
