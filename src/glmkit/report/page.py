"""A fit as one HTML page that loads nothing and runs nothing."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np

from glmkit.diagnostics.checks import Outcome
from glmkit.diagnostics.plot_data import QQ, Autocorrelation, Caterpillar, Panel, Scatter
from glmkit.inference.wald import ratio_name
from glmkit.remedies.remedy import Remedy
from glmkit.report import evaluation, markup, plots, ratios
from glmkit.report.evaluation import Appraisal
from glmkit.report.markup import tag
from glmkit.report.summary import Summary
from glmkit.report.term_data import Terms

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: #fff;
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font: 600 1.35rem/1.3 ui-monospace, monospace; margin-bottom: .3rem }
h2 { font-size: 1.1rem; margin-top: 2.2rem; border-bottom: 1px solid #d9e2ea }
h3 { font-size: 1rem; margin: 1.5rem 0 0 }
p { max-width: 56rem }
.scroll { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .9rem .2rem 0; text-align: left; vertical-align: top }
thead th { color: #56657a; border-bottom: 1px solid #d9e2ea }
.number { text-align: right; white-space: nowrap }
.headline { padding: .7rem 1rem; font-weight: 600; border-left: 4px solid; background: #f4f7f9 }
.ok { color: #1d7042 } .minor { color: #8a6100 } .problem { color: #b3321a; font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: 1rem }
.plots img { width: 100%; break-inside: avoid }
"""


_GROUPS = 60  # rows in the table of an evaluation
_PAIRS = 3  # of plots before and after `improve`
_FIGURES = (
    "The ratio is actual over expected, and should be near 1. Explained is the share of the "
    "deviance that the model removes. Gini is 1 if it puts the rows in the right order, and 0 if "
    "it does no better than chance. A lower deviance and a higher log score are better."
)


class Start(NamedTuple):
    """The fit from which `improve` began."""

    summary: Summary
    panels: Sequence[Panel] | str


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A fit's checks and diagnostic plots. Text in place of either says why there are none."""

    checks: Outcome | str
    remedies: Sequence[Remedy]
    panels: Sequence[Panel] | str
    start: Start | None


def page(
    summary: Summary, terms: Terms, diagnosis: Diagnosis | None, appraisal: Appraisal | None
) -> str:
    """Return the page. A fit without its rows has no diagnosis."""
    _, formula = next(summary.heading())
    body = [
        tag("h1", formula),
        *_verdict(diagnosis),
        *_meaning(summary, terms),
        *(_appraisal(appraisal) if appraisal else ()),
        *(_checks(diagnosis) if diagnosis else ()),
        *_steps(summary, diagnosis),
        tag("h2", "Coefficients"),
        *markup.summary(summary, titled=True),
        *([tag("h2", "Plots"), *_diagnostic(diagnosis.panels)] if diagnosis else ()),
    ]
    head = [
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", formula),
        f"<style>{_STYLE}</style>",
    ]
    parts = ["<head>", *head, "</head>", "<body>", *body, "</body>"]
    return "\n".join(["<!doctype html>", '<html lang="en">', *parts, "</html>\n"])


def _verdict(diagnosis: Diagnosis | None) -> Iterator[str]:
    """Warn at the top of the page if what follows is from a model that fails its checks."""
    if diagnosis and isinstance(diagnosis.checks, Outcome) and diagnosis.checks.diagnosis:
        text = 'This model fails its checks. Read "Is the model right?" before relying on it.'
        yield tag("p", text, "headline problem")


def _meaning(summary: Summary, terms: Terms) -> Iterator[str]:
    estimate = summary.estimate
    table = ratios.rows(estimate)
    if table or terms.panels:
        yield tag("h2", "What the model says")
    if table:
        text = (
            f"Each ratio ({ratio_name(estimate)}) sets a level against its reference, or a number "
            "against one unit less, with the other terms held fixed. A ratio of 1 is no effect."
        )
        if any(len(term.variables) > 1 for term in estimate.predictors.plain_terms):
            text += " An interaction's ratio multiplies those of the terms within it."
        yield tag("p", text)
        yield markup._table(table, ratios.SIDES, headed=True)
    if terms.panels:
        text = (
            "Each picture shows one term, with its 95% interval. A curve is measured from its "
            "average. Any points are the data, less the other terms, and any bars show where the "
            "data lie."
        )
        yield tag("p", f"{text} {terms.footnote}".strip())
        yield from _images(terms.panels)


def _appraisal(appraisal: Appraisal) -> Iterator[str]:
    whole, groups, panels = appraisal
    notes = [_FIGURES, *whole.attrs["notes"]]
    if groups is not None and len(groups) > _GROUPS:
        notes.append(f"The table has the {_GROUPS} largest of {len(groups):,} groups.")
        groups = groups[groups["weight"].rank(method="first", ascending=False) <= _GROUPS]
    yield tag("h2", "How well does it predict new rows?")
    yield markup._table([*evaluation.cells(whole, groups)], "<" + ">" * whole.shape[1], headed=True)
    yield from (tag("p", note) for note in notes)
    if panels:
        yield tag("p", "If the model is right, about 19 in 20 actual values fall in their range.")
        yield from _images(panels)


def _checks(diagnosis: Diagnosis) -> Iterator[str]:
    checks = diagnosis.checks
    yield tag("h2", "Is the model right?")
    yield from (
        [tag("p", checks)] if isinstance(checks, str) else markup.checks(checks, diagnosis.remedies)
    )


def _steps(summary: Summary, diagnosis: Diagnosis | None) -> Iterator[str]:
    if not (steps := summary.estimate.steps):
        return
    yield tag("h2", "How was it chosen?")
    start = diagnosis.start if diagnosis else None
    if start:
        heading = [*start.summary.heading()][:2]
        yield tag("p", f"It began as {', '.join(text for _, text in heading)}.")
    rows = [(s.change, s.reason, f"{s.gain:,.0f}" if s.gain > 0 else "") for s in steps]
    yield markup._table([("change", "reason", "fall in AIC"), *rows], "<<>", headed=True)
    if start and diagnosis and (pairs := _paired(start.panels, diagnosis.panels)):
        for title, panels in zip(("Before", "After"), zip(*pairs, strict=True), strict=True):
            yield tag("h3", title)
            yield from _images(panels)


def _paired(
    before: Sequence[Panel] | str, after: Sequence[Panel] | str
) -> list[tuple[Panel, Panel]]:
    """Return the plots that both fits have, and that best show what was wrong with the first."""

    def by_kind(panels: Sequence[Panel] | str) -> dict[object, Panel]:
        return {
            (panel.title, "predictor" in panel.title and panel.axes[0])
            if isinstance(panel, Scatter)
            else type(panel): panel
            for panel in panels
            if isinstance(panel, QQ | Autocorrelation | Scatter)
        }

    first, last = by_kind(before), by_kind(after)
    pairs = [(panel, last[kind]) for kind, panel in first.items() if kind in last]
    return sorted(pairs, key=lambda pair: -_misfit(pair[0]))[:_PAIRS]


def _misfit(panel: Panel) -> float:
    """Return how far a scatter's median strays. The other plots come first, in any case."""
    if isinstance(panel, Scatter):
        return float(np.ptp(panel.quartiles[1]))
    return np.inf


def _diagnostic(panels: Sequence[Panel] | str) -> Iterator[str]:
    if isinstance(panels, str):
        yield tag("p", panels)
        return
    text = "Red lines are the residuals' quartiles. In a right model they follow the dashed ones."
    if any(isinstance(panel, Caterpillar) for panel in panels):
        text += " The residuals are given one draw of the random effects, so as not to be shrunken."
    yield tag("p", text)
    yield from _images(panels)


def _images(panels: Iterable[Panel]) -> Iterator[str]:
    yield '<div class="plots">'
    for panel in panels:
        figure = plots.figure([panel])
        ax, svg = figure.axes[0], base64.b64encode(figure.svg().encode()).decode()
        alt = escape(f"{ax.get_title('left')}: {ax.get_ylabel()} by {ax.get_xlabel()}")
        yield f'<img alt="{alt}" src="data:image/svg+xml;base64,{svg}">'
    yield "</div>"
