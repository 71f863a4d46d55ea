"""Where some rows came from, so that a message can point to one of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from glmkit.errors import counted, shown

ORIGIN = "glmkit origin"  # its key among a frame's attributes


@dataclass(frozen=True, eq=False)
class RowLocation:
    lines: Any = None  # an index, named line or row, of what each row label stands for
    part: str = ""  # the file or partition, if these rows are only some of the data
    first: int = 0  # the label that the first of those lines has

    def __deepcopy__(self, memo: object) -> RowLocation:
        return self  # pandas would copy it on every operation


def located(origin: RowLocation | None, label: Any, count: int) -> str:
    """Words for some offending rows, of which the first has this label."""
    origin = origin or RowLocation()
    rows = f"in {'at least ' * bool(origin.part)}{counted(count)}"
    if origin.lines is None:
        place = f"{'the first ' * (count > 1)}labelled {shown(label)}"
        return f"{rows}, {place}" + f" in {origin.part}" * bool(origin.part)
    place = f"{'first ' * (count > 1)}on {origin.lines.name} {origin.lines[label - origin.first]}"
    return f"{rows}, {place}" + f" of {origin.part}" * bool(origin.part)
