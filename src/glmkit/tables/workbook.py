"""Spreadsheets. Their cells become text, and so follow the same rules as those of a CSV file."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from glmkit.errors import InputError, listed, unknown
from glmkit.tables import codes, numerals
from glmkit.tables.cells import Cells, normalized
from glmkit.tables.header import HEAD, find_header, reach
from glmkit.tables.options import Options, option

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_CODE = rf"{codes.LEADING_ZERO}+"  # which a sheet keeps only in a cell that was made text


class _Header(NamedTuple):
    position: int  # among the rows that are not empty
    names: list[str]
    merit: tuple[int, ...]  # how likely its sheet is to hold the table


def split(label: str, content: bytes, options: Options, wanted: Collection[str]) -> Cells:
    mark = options.decimal or "."
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {k: _rows(book, k, content) for k in _candidates(book, options.sheet)}
    except (CalamineError, ElementTree.ParseError) as error:
        raise InputError(f"Cannot read {label} as a workbook: {error}.") from None
    found = {}
    for name, rows in sheets.items():
        if head := [[_text(value, mark) for value in row] for row in islice(rows.values(), HEAD)]:
            k, held = find_header(head, wanted)
            merit = held, len(rows) > k + 1, bool(held) or reach(head[k]) > 1
            found[name] = _Header(k, head[k], merit)
    if not found:
        raise InputError(f"{label} has no cells in {listed(list(sheets))}.")
    best = max(each.merit for each in found.values())
    name, *others = (name for name, each in found.items() if each.merit == best)
    if others:
        raise InputError(
            f"{label} has tables on the sheets {listed([name, *others])}. "
            f"Choose one with {option('sheet', 'NAME')}."
        )
    k, header = found[name].position, found[name].names
    numbers, below = list(sheets[name]), list(sheets[name].values())[k + 1 :]
    # Each column's different cells of type text.
    texts = [
        pd.Series([*{row[j].strip() for row in below if isinstance(row[j], str)}], dtype="str")
        for j in range(len(header))
    ]
    commas = options.usual.decimal == "," or (
        numerals.contradict(pd.concat(texts, ignore_index=True).to_frame(), ".")
        and not options.decimal
    )
    body = [[_text(value, mark, commas) for value in row] for row in below]
    index = pd.Index(numbers[k + 1 :], int, name="row")
    cells = pd.DataFrame(body, index, range(len(header)), dtype="str")
    coded = [
        name for name, text in zip(header, texts, strict=True) if text.str.fullmatch(_CODE).any()
    ]
    return Cells.of(header, numbers[k], cells, options, continental=False).with_codes(coded)


def _candidates(book: CalamineWorkbook, sheet: str | None) -> list[str]:
    if sheet is None:
        kind = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
        return [each.name for each in book.sheets_metadata if (each.typ, each.visible) == kind]
    if not (names := [name for name in book.sheet_names if name.lower() == str(sheet).lower()]):
        raise unknown("sheet", str(sheet), book.sheet_names)
    return names


def _rows(book: CalamineWorkbook, name: str, content: bytes) -> dict[int, list[Any]]:
    """Return the rows that are not empty, by number. A cell merged down belongs to each row."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        ranges = list(_open_document_merges(content, name))
    if sheet.start is None:
        return {}
    margin, width = [""] * sheet.start[1], sheet.width
    rows = {
        number: margin + row
        for number, row in enumerate(sheet.iter_rows(), 1)
        if row.count("") < width
    }
    last = max(rows, default=0)
    for (top, left), (bottom, right) in ranges:
        if left == right and (merged := rows.get(top + 1, [])[left : left + 1]):
            for number in filter(rows.get, range(top + 2, min(bottom + 1, last) + 1)):
                rows[number][left : left + 1] = merged
    return rows


def _open_document_merges(content: bytes, name: str) -> Iterator[Any]:
    """Yield the first and last (row, column) of each merged range, which calamine cannot."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    xml = archive.read("content.xml") if "content.xml" in archive.namelist() else b""  # not .xlsb
    if not re.search(rb"number-rows-spanned=.(?!1\D)", xml):
        return

    def number(element: ElementTree.Element, of: str) -> int:
        return int(text) if (text := element.get(f"{_TABLE}number-{of}", "")).isdecimal() else 1

    for table in ElementTree.fromstring(xml).iter(f"{_TABLE}table"):
        top = 0
        for row in table.iter(f"{_TABLE}table-row") if table.get(f"{_TABLE}name") == name else ():
            left = 0
            for cell in row:
                if (height := number(cell, "rows-spanned")) > 1:
                    yield (
                        (top, left),
                        (top + height - 1, left + number(cell, "columns-spanned") - 1),
                    )
                left += number(cell, "columns-repeated")
            top += number(row, "rows-repeated")


def _text(value: object, mark: str, padded: bool = False) -> str:
    """Return a cell as text. Once `padded`, 1.234 can pass for neither a thousand nor a code."""
    if not isinstance(value, float):
        return normalized(str(value)).strip()
    text = repr(value).removesuffix(".0")
    return (text + "0e+0" if padded and re.search(r"\.\d{3}$", text) else text).replace(".", mark)
