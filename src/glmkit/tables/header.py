"""Find the header among a table's first rows."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from statistics import mode

from glmkit.tables import numerals
from glmkit.tables.names import folded

HEAD = 200  # rows in which the header is looked for
_NUMERAL = re.compile(numerals.ANY)


def find_header(rows: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """Return the first stripped row to hold the most `wanted` names, and how many it holds."""
    keys = set(map(folded, wanted))
    held = [len(keys.intersection(map(folded, row))) if keys else 0 for row in rows]
    most, likeliest = max(held), _by_shape(rows)
    if most == 0:
        return likeliest, 0
    # A title may hold a name too, as "Visits" does for visits ~ . ; it is narrower than the header.
    first = held.index(most)
    narrow = reach(rows[first]) < max(2, reach(rows[likeliest]) - 1)
    return likeliest if narrow and held[likeliest] == most else first, most


def reach(row: Sequence[str]) -> int:
    """Return a row's length without the empty cells at its end."""
    return max((k for k, cell in enumerate(row, 1) if cell), default=0)


def _by_shape(rows: Sequence[Sequence[str]]) -> int:
    filled = [k for k, row in enumerate(rows) if any(row)] or [0]
    # A title fills the first cell alone, as does the header of a file with one column.
    wide = [k for k in filled if any(rows[k][1:])] or filled
    length, extent = mode(len(rows[k]) for k in wide), mode(reach(rows[k]) for k in wide)
    full = next((k for k in wide if len(rows[k]) == length and reach(rows[k]) >= extent), wide[0])
    if not any(map(_NUMERAL.fullmatch, rows[full])):
        return full
    # That row is data under a header which is narrower, unless it has names such as years.
    above = wide if not all(map(_NUMERAL.fullmatch, rows[full])) else filled
    words = [k for k in above if k < full and not any(map(_NUMERAL.fullmatch, rows[k]))]
    return words[-1] if words else full
