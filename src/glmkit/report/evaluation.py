"""A fit's evaluation as text and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from glmkit.diagnostics.plot_data import Panel
from glmkit.evaluation.groups import label
from glmkit.report.text import aligned, number, paragraph


class Appraisal(NamedTuple):
    """The figures of all the rows, those of any groups, and the charts."""

    whole: pd.DataFrame
    groups: pd.DataFrame | None
    panels: Sequence[Panel] = ()


def amount(x: float) -> str:
    """Return a total to a tenth or to four digits, or without decimals if it is whole or large."""
    if not abs(x) < 1e15:
        return number(x)
    if abs(x) >= 1e5 or abs(x - round(x)) <= 1e-9 * abs(x):
        return f"{x:,.0f}"
    return f"{x:,.1f}" if abs(x) >= 100 else number(x)


_FORMS: dict[str, Callable[[float], str]] = {
    **dict.fromkeys(("rows", "weight", "actual", "expected"), amount),
    **dict.fromkeys(("ratio", "gini", "auc"), lambda x: f"{x:z.3f}" if abs(x) < 1e3 else number(x)),
    "explained": lambda x: f"{x:z.1%}" if abs(x) < 100 else number(x),
}


def cells(whole: pd.DataFrame, groups: pd.DataFrame | None) -> Iterator[list[str]]:
    """Yield a heading, a row for each of any groups, and one for all the rows."""
    yield ["" if groups is None else str(groups.index.name), *map(str, whole.columns)]
    for table in [whole] if groups is None else [groups, whole]:
        for level, *values in table.itertuples(name=None):
            pairs = zip(table.columns, values, strict=True)
            yield [label(level), *(_FORMS.get(key, number)(x) for key, x in pairs)]


def to_text(whole: pd.DataFrame, groups: pd.DataFrame | None) -> str:
    table = aligned([*cells(whole, groups)], f"<{'>' * whole.shape[1]}")
    return "\n\n".join([table, *map(paragraph, whole.attrs["notes"])])


def to_json(whole: pd.DataFrame, groups: pd.DataFrame | None) -> str:
    """Return the figures of all the rows, with those of any groups in a list."""
    record = {**_records(whole)[0], "by": None, "groups": [], "notes": whole.attrs["notes"]}
    if groups is not None:
        pairs = zip(groups.index.tolist(), _records(groups), strict=True)
        record |= {"by": groups.index.name, "groups": [_level(k) | row for k, row in pairs]}
    return json.dumps(record, indent=2, allow_nan=False, default=str)


def _records(table: pd.DataFrame) -> list[dict[str, object]]:
    return [{str(k): _strict(x) for k, x in row.items()} for row in table.to_dict("records")]


def _level(level: object) -> dict[str, object]:
    if isinstance(level, pd.Interval):
        return {"level": label(level), "above": _strict(level.left), "up_to": _strict(level.right)}
    return {"level": _strict(level)}


def _strict(x: object) -> object:
    return None if isinstance(x, float) and not math.isfinite(x) else x
