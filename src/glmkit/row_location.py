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
    """Describe where some offending rows are, given the label of the first."""
    origin = origin or RowLocation()
    if origin.lines is None:
        first, place, within = "the first ", f"labelled {shown(label)}", "in"
    else:
        line = origin.lines[label - origin.first]
        first, place, within = "first ", f"on {origin.lines.name} {line}", "of"
    rows = f"{counted(count)}, {first if count > 1 else ''}{place}"
    return f"in at least {rows} {within} {origin.part}" if origin.part else f"in {rows}"
