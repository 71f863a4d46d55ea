"""Write an expression in a dialect. Long parts that recur are named in steps, in a subquery."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from glmkit.arrays import Floats
from glmkit.errors import InputError, shown, unknown
from glmkit.sql.expression import Name, Sql, Value

NUMBER, LABEL, TEXT = "CAST({} AS DOUBLE PRECISION)", "{}", "CAST({} AS VARCHAR(40))"
DATE, DURATION = "date {}", "duration {}"  # in days, which each dialect finds in its own way
_DAYS = "(CAST(EXTRACT(EPOCH FROM {}) AS DOUBLE PRECISION) / 86400)"
_SHORT, _REPEATED = 60, 4000  # characters: of a part that is never named, and of its copies


def _quoted(mark: str, text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {shown(text)}. Rename that.")
    return mark + text.replace(mark, 2 * mark) + mark


def _escaped(text: str) -> str:
    """Quote text so that it means the same however PostgreSQL is set to read backslashes."""
    return "E" * ("\\" in text) + _quoted("'", text.replace("\\", "\\\\"))


@dataclass(frozen=True)
class Dialect:
    forms: Mapping[str, str] = field(default_factory=dict)  # that it writes differently
    name_mark: str = '"'
    string: Callable[[str], str] = lambda text: _quoted("'", text)
    fence: str = ""  # keeps a step from being copied into each place that uses it


_TIMES = {DATE: _DAYS, DURATION: _DAYS}
DIALECTS = {
    "standard": Dialect(_TIMES),
    "sqlite": Dialect(
        {DATE: "(ROUND((JULIANDAY({}) - 2440587.5) * 86400000) / 86400000)"},
        name_mark="`",  # it would take a missing column in double quotes for a string
        fence=" LIMIT -1 OFFSET 0",
    ),
    "duckdb": Dialect(_TIMES | {LABEL: "CAST({} AS VARCHAR)"}),
    "postgresql": Dialect(
        # It stops at an overflow or an underflow, and its LEAST and GREATEST pass over a NULL.
        _TIMES
        | {LABEL: "CAST({} AS TEXT)", "EXP({})": "EXP(float8larger(float8smaller({}, 345), -345))"},
        string=_escaped,
        fence=" OFFSET 0",
    ),
}


def dialect_named(name: object) -> Dialect:
    if not isinstance(name, str) or name not in DIALECTS:
        raise unknown("dialect", str(name), DIALECTS)
    return DIALECTS[name]


@dataclass(frozen=True, eq=False, repr=False)
class Node(Sql):
    """A coordinate of the quadrature nodes over which the whole expression is averaged.

    Its one part is the number of the rule that suits a row.
    """

    rules: Floats = field(kw_only=True)  # a row for each node: its rule, weight and coordinates
    axis: int = field(kw_only=True)


def written(expression: Value, dialect: Dialect) -> str:
    whole = Sql(NUMBER, [expression])
    return _Writer(dialect, [*_parts_first(whole)]).text()


def _parts_first(whole: Sql) -> Iterator[Sql]:
    """Yield each distinct expression once, after all that it holds."""
    seen, stack = set(), [(whole, False)]
    while stack:
        x, opened = stack.pop()
        if opened:
            yield x
        elif id(x) not in seen:
            seen.add(id(x))
            stack += [(x, True), *((p, False) for p in reversed(x.parts) if isinstance(p, Sql))]


class _Writer:
    def __init__(self, dialect: Dialect, expressions: Sequence[Sql]) -> None:
        self._dialect, self._expressions = dialect, expressions
        parts = [part for x in expressions for part in x.parts]
        self._uses = Counter(map(id, parts))
        self._prefix = "glm_"  # of our own names, which must hide no column
        while any(x.text.lower().startswith(self._prefix) for x in parts if isinstance(x, Name)):
            self._prefix += "_"
        self._steps: dict[int, list[str]] = defaultdict(list)  # the columns that each one adds
        self._joined: tuple[int, str, Floats] | None = None  # the step, key and table of the nodes

    def text(self) -> str:
        texts: dict[int, str] = {}
        needs: dict[int, int] = {}  # the last step that each one reads
        for number, x in enumerate(self._expressions):
            parts = [texts[id(p)] if isinstance(p, Sql) else self._constant(p) for p in x.parts]
            step = max((needs[id(p)] for p in x.parts if isinstance(p, Sql)), default=0)
            if isinstance(x, Node):
                text, step = f"{self._prefix}z{x.axis}", step + 1
                self._joined = step, parts[0], x.rules
            else:
                text = self._form(x).format(*parts)
                if len(text) > _SHORT and len(text) * (self._uses[id(x)] - 1) > _REPEATED:
                    self._steps[step + 1].append(f"{text} AS {self._prefix}{number}")
                    text, step = f"{self._prefix}{number}", step + 1
            texts[id(x)], needs[id(x)] = text, step
        return self._query(text, step) if step else text

    def _form(self, x: Sql) -> str:
        if x.form == DURATION and x.form not in self._dialect.forms:
            raise InputError(
                f"SQLite has no type for the durations in {shown(x.parts[0].text)}. Convert them "
                "to numbers, and fit again."
            )
        return self._dialect.forms.get(x.form, x.form)

    def _query(self, result: str, last: int) -> str:
        ours, tables, source = self._prefix, [], ""
        for step in range(1, last + 1):
            if self._joined and self._joined[0] == step:
                _, key, rules = self._joined
                tables.append(self._table(rules))
                source += f"{',' if source else ' FROM'} {ours}nodes WHERE {ours}rule = {key}"
                result = f"SUM({ours}weight * {result})"
            columns = ",\n  ".join(["*"] * bool(source) + self._steps[step])
            tables.append(f"{ours}step{step} AS (SELECT {columns}{source}{self._dialect.fence})")
            source = f" FROM {ours}step{step}"
        return "(WITH " + ",\n".join(tables) + f"\nSELECT {result}{source})"

    def _table(self, rules: Floats) -> str:
        names = ["rule", "weight", *(f"z{axis}" for axis in range(rules.shape[1] - 2))]
        rows = (", ".join(map(self._constant, [int(rule), *rest])) for rule, *rest in rules)
        heading = f"{self._prefix}nodes({', '.join(self._prefix + name for name in names)})"
        return f"{heading} AS (VALUES\n  (" + "),\n  (".join(rows) + "))"

    def _constant(self, x: Value) -> str:
        x = x.item() if isinstance(x, np.generic) else x
        if isinstance(x, Name):
            return _quoted(self._dialect.name_mark, x.text)
        if isinstance(x, str):
            return self._dialect.string(x)
        if isinstance(x, int):
            return str(x).upper()
        if math.isnan(x):
            return "NULL"
        # An exponent makes it a float, where a decimal would be an exact type of fixed size.
        digits = repr(math.copysign(1e308, x) if math.isinf(x) else x).upper()
        return digits if "E" in digits else f"{digits.removesuffix('.0')}E0"
