"""A table with spanning cells and notes, as text, Markdown, HTML and LaTeX.

Whatever a cell holds stays text in each of them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from rich.cells import cell_len

from glmkit.errors import InputError, printable, shown
from glmkit.report.text import paragraph

_GAP, _WIDE_GAP = 2, 4  # between columns, and between groups of them
_LATEX = {
    **{c: f"\\{c}" for c in "{}$&#_%"},
    **{c: f"{{{c}}}" for c in "[]*"},  # which \\ would read as its own at the start of a row
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"`": r"\textasciigrave{}", '"': "''", "≤": r"$\leq$", "≥": r"$\geq$"},
}
_MARKDOWN = {
    **{c: f"\\{c}" for c in "\\`*_[]|{}#"},
    **{"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;", "^": "&#94;"},
}
_RULE = "1px solid"


class Cell(NamedTuple):
    text: str = ""
    is_number: bool = False  # made of figures and their signs alone
    stars: int = 0
    span: int = 1  # the columns over which it is centred, if they are several


class Row(NamedTuple):
    label: str
    cells: Sequence[Cell]


@dataclass(frozen=True, eq=False)
class Layout:
    groups: Row  # a cell over each group of columns, all of which are alike
    heading: Row
    sections: list[list[Row]]
    notes: list[str]

    @property
    def span(self) -> int:
        return self.groups.cells[0].span

    @property
    def rows(self) -> list[Row]:
        return [self.groups, self.heading, *(row for section in self.sections for row in section)]

    @property
    def starred(self) -> set[int]:
        """The columns that need room for stars."""
        return {k for row in self.rows for k, cell in _placed(row) if cell.stars}


def _placed(row: Row) -> Iterator[tuple[int, Cell]]:
    """Yield each cell with the number of its first column."""
    at = 0
    for cell in row.cells:
        yield at, cell
        at += cell.span


def text(layout: Layout) -> str:
    starred, count = layout.starred, len(layout.heading.cells)

    def content(k: int, cell: Cell) -> str:
        stars = ("*" * cell.stars).ljust(3) if k in starred and cell.span == 1 else ""
        return printable(cell.text) + stars

    def room(k: int, cell: Cell) -> int:
        return sum(widths[k : k + cell.span]) + _GAP * (cell.span - 1)

    def line(row: Row, fill: str = " ") -> str:
        label = printable(row.label)
        parts = [label + " " * (first - cell_len(label))]
        for k, cell in _placed(row):
            spare = room(k, cell) - cell_len(inside := content(k, cell))
            after = spare // 2 if cell.span > 1 else 0
            gap = " " * (_GAP if k % layout.span else _WIDE_GAP)
            parts.append(gap + fill * (spare - after) + inside + fill * after)
        return "".join(parts).rstrip()

    first, widths = max(cell_len(printable(row.label)) for row in layout.rows), [0] * count
    cells = (pair for row in layout.rows for pair in _placed(row))
    for k, cell in sorted(cells, key=lambda pair: pair[1].span):
        widths[k] += max(cell_len(content(k, cell)) - room(k, cell), 0)
    under = line(Row("", [Cell(span=layout.span)] * len(layout.groups.cells)), "-")
    lines = [line(layout.groups), under, line(layout.heading), rule := "-" * len(under)]
    for section in layout.sections:
        lines += [*map(line, section), rule]
    return "\n".join([*lines, *map(paragraph, layout.notes)])


def markdown(layout: Layout) -> str:
    """Return a pipe table. It has no spans, so such a cell stands in the first of its columns."""

    def cells(row: Row) -> Iterator[str]:
        yield _in_markdown(row.label)
        for cell in row.cells:
            yield (cell.text if cell.is_number else _in_markdown(cell.text)) + r"\*" * cell.stars
            yield from [""] * (cell.span - 1)

    rows = [[*cells(row)] for row in layout.rows]
    widths = [max(3, *map(cell_len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [":".ljust(widths[0], "-"), *(":".rjust(width, "-") for width in widths[1:])])

    def line(row: list[str]) -> str:
        room = [" " * (width - cell_len(x)) for x, width in zip(row, widths, strict=True)]
        padded = [row[0] + room[0], *(a + b for a, b in zip(room[1:], row[1:], strict=True))]
        return f"| {' | '.join(padded)} |"

    return "\n\n".join(["\n".join(map(line, rows)), *map(_in_markdown, layout.notes)]) + "\n"


def _in_markdown(text: str) -> str:
    return printable(text).translate(str.maketrans(_MARKDOWN))


def html(layout: Layout) -> str:
    """Return a table whose styles are inline, so that a word processor keeps them too."""
    starred = layout.starred

    def element(name: str, inside: str, style: str, attributes: str = "") -> str:
        return f'<{name}{attributes} style="{style}">{inside}</{name}>'

    def line(row: Row, name: str, ruled: bool) -> str:
        style = "padding: 0.15em 0.6em; white-space: nowrap; font-weight: normal"
        style += f"; border-bottom: {_RULE}" * ruled
        parts = [element("th", _in_html(row.label), f"{style}; text-align: left")]
        for k, cell in _placed(row):
            inside, spanning = _in_html(cell.text), cell.span > 1
            if k in starred and not spanning:
                room = "display: inline-block; width: 1.6em; text-align: left"
                inside += element("span", "*" * cell.stars, room)
            side = f"{style}; text-align: {'center' if spanning else 'right'}"
            side += "" if k % layout.span else "; padding-left: 1.6em"
            parts.append(element(name, inside, side, f' colspan="{cell.span}"' * spanning))
        return f"<tr>{''.join(parts)}</tr>"

    head = line(layout.groups, "th", False), line(layout.heading, "th", True)
    lines = ["<thead>", *head, "</thead>"]
    for section in layout.sections:
        lines += ["<tbody>", *(line(row, "td", row is section[-1]) for row in section), "</tbody>"]
    if layout.notes:
        across = f' colspan="{1 + len(layout.heading.cells)}"'
        small = "padding: 0.15em 0.6em; text-align: left; font-size: 85%; max-width: 0"
        notes = (element("td", _in_html(note), small, across) for note in layout.notes)
        lines += ["<tfoot>", *(f"<tr>{note}</tr>" for note in notes), "</tfoot>"]
    style = f"border-collapse: collapse; border-top: {_RULE}; font-variant-numeric: tabular-nums"
    classes = ' class="tex2jax_ignore mathjax_ignore"'  # MathJax would read $ as a formula
    return element("table", "\n".join(["", *lines, ""]), style, classes) + "\n"


def _in_html(text: str) -> str:
    return escape(printable(text))


def latex(layout: Layout, caption: str | None, label: str | None) -> str:
    if label is not None and not re.fullmatch(r"[\w:.\-/]+", str(label), re.ASCII):
        raise InputError(
            f"The label {shown(label)} may have only letters, digits and _:.-/, as in tab:models."
        )
    span, count, starred = layout.span, len(layout.heading.cells), layout.starred

    def content(cell: Cell) -> str:
        inside = _math(cell.text) if cell.is_number and cell.text else _in_latex(cell.text)
        if cell.span > 1:
            return rf"\multicolumn{{{cell.span}}}{{c}}{{{inside}}}"
        return rf"{inside}\rlap{{$^{{{'*' * cell.stars}}}$}}" if cell.stars else inside

    def line(row: Row) -> str:
        return " & ".join([_in_latex(row.label), *map(content, row.cells)]) + r" \\"

    under = " ".join(rf"\cmidrule(lr){{{k + 2}-{k + span + 1}}}" for k in range(0, count, span))
    columns = "".join(r"r@{\hspace{2em}}" if k in starred else "r" for k in range(count))
    lines = [rf"\begin{{tabular}}{{l{columns}}}", r"\toprule"]
    lines += [line(layout.groups), under, line(layout.heading)]
    for section in layout.sections:
        lines += [r"\midrule", *map(line, section)]
    lines += [r"\bottomrule", r"\end{tabular}"]
    if layout.notes:
        notes = (rf"{_in_latex(note)}\par" for note in layout.notes)
        lines += [r"\par\smallskip{\footnotesize", *notes, "}"]
    if caption is not None or label is not None:
        titles = [rf"\caption{{{_in_latex(str(caption or ''))}}}"]
        titles += [rf"\label{{{label}}}"] * (label is not None)
        lines = [r"\begin{table}", r"\centering", *titles, r"\smallskip", *lines, r"\end{table}"]
    return "\n".join(lines) + "\n"


def _in_latex(text: str) -> str:
    escaped = printable(text).translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would be a dash


def _math(number: str) -> str:
    """Set figures as mathematics, for the sake of their minus signs and exponents."""
    changes: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
        (r"e([-+]\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}"),
        (r",(?=\d)", "{,}"),
        ("inf", r"\\infty"),
        ("<", "{<}"),
    ]
    for pattern, replacement in changes:
        number = re.sub(pattern, replacement, number)
    return f"${number}$"
