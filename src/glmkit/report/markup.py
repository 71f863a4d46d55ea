"""The summary and the checks as HTML, for the report and for notebooks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from glmkit.diagnostics.checks import Outcome
from glmkit.errors import printable
from glmkit.remedies.remedy import Remedy
from glmkit.report import groups, verdicts
from glmkit.report.notes import notes
from glmkit.report.summary import SMOOTH_SIDES, Summary
from glmkit.report.text import p_value

# Colours that can be read on a light theme and on a dark one.
_NOTEBOOK_STYLE = """
.glmkit table { margin-left: 0 } .glmkit table :is(th, td) { text-align: left }
.glmkit table .number { text-align: right; white-space: nowrap }
.glmkit .ok { color: #2a8f57 } .glmkit .minor { color: #b07d00 } .glmkit .problem { color: #d9442a }
"""


def in_notebook(parts: Iterable[str]) -> str:
    """Wrap HTML for a notebook, keeping out MathJax, which would read $ as a formula."""
    opening = '<div class="glmkit tex2jax_ignore mathjax_ignore">'
    return "\n".join([opening, f"<style>{_NOTEBOOK_STYLE}</style>", *parts, "</div>"])


def summary(fit: Summary, titled: bool) -> Iterable[str]:
    """Yield a summary's HTML. If `titled`, it leaves out the formula that a title has given."""
    yield _table(list(fit.heading())[1 if titled else 0 :], "<<")
    yield _table(list(fit.coefficients()), "<>>>>>>>", headed=True)
    if smooths := list(fit.smooths()):
        yield _table(smooths, SMOOTH_SIDES, headed=True)
    if fit.groups:
        yield _table(list(fit.groups.rows(fit.tails)), groups.SIDES, headed=True)
    yield _table(list(fit.statistics()), "<><")
    yield from (tag("p", note) for note in notes(fit.estimate))


def checks(outcome: Outcome, remedies: Sequence[Remedy] = ()) -> Iterable[str]:
    yield tag("p", verdicts.headline(outcome), f"headline {'ok' if outcome.ok else 'problem'}")
    yield from (
        tag("p", line) for line in verdicts.advice(outcome, remedies)[: None if remedies else 1]
    )
    rows = [
        (k, v.verdict, p_value(v.p_value), v.effect, v.advice) for k, v in outcome.verdicts.items()
    ]
    if rows:
        yield _table([("check", "verdict", "p", "effect", "advice"), *rows], "<*><<", headed=True)
    yield from (tag("p", line) for line in verdicts.remarks(outcome))


def _table(rows: Sequence[Sequence[str]], sides: str, headed: bool = False) -> str:
    """Return a table. A side is < for text, > for a number, or * for a verdict."""

    def line(row: Sequence[str], cell: str) -> str:
        kinds = [{">": "number", "*": x}.get(side, "") for x, side in zip(row, sides, strict=False)]
        return f"<tr>{''.join(tag(cell, *pair) for pair in zip(row, kinds, strict=True))}</tr>"

    head = f"<thead>{line(rows[0], 'th')}</thead>" if headed else ""
    body = "\n".join(line(row, "td") for row in (rows[1:] if headed else rows))
    return f'<div class="scroll"><table>{head}<tbody>\n{body}</tbody></table></div>'


def tag(name: str, text: str, kind: str = "") -> str:
    """Return escaped text in an element. No text reaches the page in any other way."""
    opening = f'{name} class="{escape(kind)}"' if kind else name
    return f"<{opening}>{escape(printable(text), quote=False)}</{name}>"
