"""Spreadsheets. Their cells become text, and so follow the same rules as those of a CSV file."""

from __future__ import annotations

import io
import re
from collections.abc import Collection
from typing import Any

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from glmkit.errors import InputError, listed, unknown
from glmkit.tables.cells import Cells, normalized
from glmkit.tables.header import HEAD, find_header, reach
from glmkit.tables.options import Options, option


def split(label: str, content: bytes, options: Options, wanted: Collection[str]) -> Cells:
    mark = options.decimal or "."
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {k: _rows(book, k) for k in _candidates(book, options.sheet)}
    except CalamineError as error:
        raise InputError(f"Cannot read {label} as a workbook: {error}.") from None
    found = {}
    for name, rows in sheets.items():
        if head := [[_text(value, mark) for value in row] for row in rows[:HEAD]]:
            k, held = find_header(head, wanted)
            found[name] = (held, len(rows) > k + 1, bool(held) or reach(head[k]) > 1), k, head[k]
    if not found:
        raise InputError(f"{label} has no cells in {listed(list(sheets))}.")
    best = max(merit for merit, _, _ in found.values())
    name, *rivals = (name for name, (merit, _, _) in found.items() if merit == best)
    if rivals:
        raise InputError(
            f"{label} has tables on the sheets {listed([name, *rivals])}. "
            f"Choose one with {option('sheet', 'NAME')}."
        )
    (_, k, header), rows = found[name], sheets[name]
    body = [[_text(value, mark) for value in row] for row in rows[k + 1 :]]
    index = pd.RangeIndex(k + 2, len(rows) + 1, name="row")
    cells = pd.DataFrame(body, index, range(len(header)), dtype="str")
    return Cells.of(header, k + 1, cells, options, continental=False)


def _candidates(book: CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is None:
        kind = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
        return [each.name for each in book.sheets_metadata if (each.typ, each.visible) == kind]
    if not (names := [name for name in book.sheet_names if name.lower() == str(sheet).lower()]):
        raise unknown("sheet", str(sheet), book.sheet_names)
    return names


def _rows(book: CalamineWorkbook, name: str) -> list[list[Any]]:
    """A cell that is merged down over several rows belongs to each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(value: object, mark: str) -> str:
    if not isinstance(value, float):
        return normalized(str(value)).strip()
    text = repr(value).removesuffix(".0")
    # A fourth decimal keeps the number 1.234 from passing for a thousand beside the text 1,5.
    return (text + "0" if re.search(r"\.\d{3}$", text) else text).replace(".", mark)
