"""Split CSV and its relatives into cells."""

from __future__ import annotations

import csv
import io
import re
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from statistics import mode
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from glmkit.errors import InputError, counted, shown
from glmkit.tables.cells import Cells, normalized, stripped
from glmkit.tables.header import HEAD, find_header, reach
from glmkit.tables.options import Options, option
from glmkit.threads import is_alone, thread_count

_SEPARATORS = ",;\t| "
_QUOTED = '"(?:[^"]++|"")*+"'  # matched whole, so that the spaces inside it are left alone
_LONGEST = 2**31 - 1  # characters in a cell
_LONGEST_ROW = 1 << 26  # bytes
_BLOCK = 1 << 20  # bytes that Arrow splits at a time, which stay in cache
_CSV_LIMIT = threading.Lock()


def decode(label: str, content: bytes, encoding: str | None) -> str:
    with decoding(label, encoding):
        text = io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8").read()
    return checked(label, text, encoding)


@contextmanager
def decoding(label: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError):
        raise _not_text(label, encoding) from None


def checked(label: str, text: str, encoding: str | None, empty: bool = False) -> str:
    if "\0" in text:
        raise _not_text(label, encoding)
    text = normalized(text).rstrip("\x1a")
    if (not text or text.isspace()) and not empty:
        raise InputError(f"{label} is empty.")
    return text


def _not_text(label: str, encoding: str | None) -> InputError:
    return InputError(
        f"{label} is not text in the encoding {shown(encoding or 'UTF-8')}. Name its encoding, "
        f"such as {option('encoding', 'gbk', 'cp1252', 'utf-16')}, or save it as UTF-8 CSV."
    )


@dataclass(frozen=True)
class Layout:
    separator: str
    header: list[str]
    line: int  # on which the header ends
    width: int  # of most rows
    merit: tuple[int, ...]


def split(label: str, text: str, options: Options, wanted: Collection[str]) -> Cells:
    return split_head(label, text, options, wanted, whole=True)[1]


def split_head(
    label: str, text: str, options: Options, wanted: Collection[str], whole: bool = False
) -> tuple[Layout, Cells]:
    """Split the first lines of a file into cells, or all of them if the text is `whole`."""
    head = text[: _after_lines(text, HEAD)]
    head = head[:-1] if head.count("\n") == HEAD else head
    layouts = [_layout(head, separator, wanted) for separator in _SEPARATORS]
    layout = max(layouts, key=lambda each: each.merit)
    separator, header = layout.separator, layout.header
    text = _unpadded(text, separator)
    body = text[_after_lines(text, layout.line) :]
    cells = _parsed(label, body, layout)
    if len(beyond := _beyond(cells, len(header))):
        if not _has_row_names(cells, layout, body):
            raise _ragged(label, beyond.index[0], beyond.iloc[0].tolist(), layout)
        header = ["", *header]
    continental = separator == ";" or (separator != "," and bool(re.search(r"\d,\d", head)))
    return replace(layout, header=header), Cells.of(
        header, layout.line, cells, options, continental, whole
    )


def split_block(label: str, text: str, layout: Layout) -> pd.DataFrame:
    """Split whole lines, which follow the layout's `line`, into cells."""
    cells = _parsed(label, _unpadded(text, layout.separator), layout)
    if len(beyond := _beyond(cells, len(layout.header))):
        raise _ragged(label, beyond.index[0], beyond.iloc[0].tolist(), layout)
    return stripped(cells)


def _after_lines(text: str, count: int) -> int:
    """Return the position after so many lines, or the end of a text that has no more."""
    at = 0
    for _ in range(count):
        at = text.find("\n", at) + 1 or len(text)
    return at


def _parsed(label: str, body: str, layout: Layout) -> pd.DataFrame:
    try:
        return _cells(label, body, layout)
    except (csv.Error, pa.ArrowException) as error:
        raise InputError(f"{label} is not a table: {error}. Check its quotes.") from None


@contextmanager
def _long_cells() -> Iterator[None]:
    """Lift the csv module's limit of 131,072 characters, which the whole process shares."""
    with _CSV_LIMIT:
        before = csv.field_size_limit(_LONGEST)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _beyond(cells: pd.DataFrame, width: int) -> pd.DataFrame:
    """Return the rows that have text past the header's end."""
    if cells.shape[1] <= width:
        return cells[:0]
    return cells[(cells.iloc[:, width:].map(str.strip) != "").any(axis=1)]


def _layout(head: str, separator: str, wanted: Collection[str]) -> Layout:
    reader = csv.reader(io.StringIO(_unpadded(head, separator) + "\n"), delimiter=separator)
    with _long_cells():
        numbered = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    lines, rows = zip(*numbered, strict=True)
    k, held = find_header(rows, wanted)
    header, lengths = rows[k], [len(row) for row in rows[k + 1 :] if any(row)]
    width = max(mode(lengths or [0]), reach(header), 1)
    alike = 1 + lengths.count(width)
    # Only R quotes a lone name over two columns. Unquoted, "1,5" is one number.
    tabular = width > 1 and (len(header) > 1 or head.startswith('"'))
    fits = tabular or width == 1
    if separator == " ":  # spaces also occur in titles, labels and padding
        regular = alike > len(lengths) and (held > 0 or (k == 0 and re.search(r'["\d]', head)))
        padded = re.search(r"\t|[,;|] | [,;|]", re.sub('"[^"]*"', "x", head))
        fits = tabular and bool(regular) and not padded
    merit = (fits, held, alike * tabular, separator != " ", width)
    return Layout(separator, header, lines[k], width, merit)


def _unpadded(text: str, separator: str) -> str:
    """Remove spaces that would hide a cell's opening quote, or count as further separators."""
    if separator == " ":
        return re.sub(rf"(?m)((?<![^ \n]){_QUOTED})|^ +| +$| +(?= )", r"\1", text)
    if '"' not in text or ' "' not in text:  # one character is far quicker to look for
        return text
    return re.sub(f"(?m)(^|[{separator}]) *({_QUOTED})", r"\1\2", text)


def _cells(label: str, body: str, layout: Layout) -> pd.DataFrame:
    separator, width, ragged = layout.separator, layout.width, {}

    def set_aside(row: Any) -> str:
        with _long_cells():
            ragged[row.number - 1] = next(csv.reader([row.text], delimiter=separator), [])
        return "skip"

    names = [str(k) for k in range(width)]
    body, quoted = body if body.endswith("\n") else body + "\n", '"' in body
    content = pa.py_buffer(body.encode())

    def read(block: int, threads: bool, on_ragged: Any) -> Any:
        return arrow_csv.read_csv(
            content,
            arrow_csv.ReadOptions(use_threads=threads, block_size=block, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )

    table = None
    if len(content) > _BLOCK:
        with suppress(pa.ArrowInvalid):  # threads cannot tell the number of a ragged row
            table = read(_BLOCK, not is_alone() and thread_count() > 1, None)
    if table is None:
        table = read(min(len(content), _LONGEST_ROW), False, set_aside)
    lines = pd.Index(range(layout.line + 1, layout.line + 1 + len(table) + len(ragged)))
    # Some quotes may span lines, and one on the last line may never be closed.
    last = table.columns[-1][-1].as_py() if len(table) else ""
    if quoted and (len(lines) < body.count("\n") or last.endswith("\n")):
        lines = pd.Index(_first_lines(label, body, layout))
    cells = table.to_pandas().set_axis(lines.delete(list(ragged))).set_axis(range(width), axis=1)
    mended = {}
    for k, row in ragged.items():  # they may differ from the rest in empty cells at the end
        if extent := reach([cell.strip() for cell in row]):
            if extent > width or len(row) < reach(layout.header):
                raise _ragged(label, lines[k], row, layout)
            mended[lines[k]] = (row + [""] * width)[:width]
    if mended:
        cells = pd.concat([cells, pd.DataFrame.from_dict(mended, "index")]).sort_index()
    return cells.rename_axis("line")


def _first_lines(label: str, body: str, layout: Layout) -> list[int]:
    """Return each row's first line, refusing a stray quote that would swallow later rows."""
    reader = csv.reader(io.StringIO(body), delimiter=layout.separator, strict=True)
    lines = [layout.line + 1]
    try:
        with _long_cells():
            for _ in reader:
                lines.append(layout.line + reader.line_num + 1)
    except csv.Error:
        raise InputError(
            f"Line {lines[-1]} of {label} opens a quote that is not properly closed. "
            'Close it, and write a quote inside a value as "".'
        ) from None
    return lines[:-1]


def _has_row_names(cells: pd.DataFrame, layout: Layout, body: str) -> bool:
    """Tell whether rows start with a name that has no header, as R's write.table gives."""
    names = cells[0][cells[0] != ""]
    if layout.width != len(layout.header) + 1 or not names.is_unique:
        return False
    if re.match(r'"\d+"', body) and names.str.isdecimal().all():
        return True
    if (cells.loc[names.index, layout.width - 1] == "").mean() > 0.5:  # remarks in the margin
        return False
    numbers = pd.to_numeric(names, errors="coerce")
    counting = numbers.is_monotonic_increasing and names.str.isdecimal().all()
    return bool(body.startswith('"') or counting or numbers.isna().all())


def _ragged(label: str, line: int, row: list[str], layout: Layout) -> InputError:
    return InputError(
        f"Line {line} of {label}, {shown(layout.separator.join(row))}, has "
        f"{counted(len(row), 'cell')} where the header has {len(layout.header)}. Complete or "
        f"remove it, and put quotes around any value that holds a {shown(layout.separator)}."
    )
