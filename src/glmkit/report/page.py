"""A fit as one HTML page that loads nothing and runs nothing."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from html import escape

from glmkit.diagnostics.checks import Outcome
from glmkit.diagnostics.plot_data import Caterpillar, Panel
from glmkit.report import markup, plots
from glmkit.report.markup import tag
from glmkit.report.summary import Summary

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2733; background: #fff;
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h1 { font: 600 1.35rem/1.3 ui-monospace, monospace; margin-bottom: .3rem }
h2 { font-size: 1.1rem; margin-top: 2.2rem; border-bottom: 1px solid #d9e2ea }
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


def page(summary: Summary, checks: Outcome | str, panels: Sequence[Panel] | str) -> str:
    """Return the page. Text in place of the checks or the plots says why there are none."""
    _, formula = next(summary.heading())
    body = [
        tag("h1", formula),
        tag("h2", "Is the model right?"),
        *([tag("p", checks)] if isinstance(checks, str) else markup.checks(checks)),
        tag("h2", "Coefficients"),
        *markup.summary(summary, titled=True),
        tag("h2", "Plots"),
        *([tag("p", panels)] if isinstance(panels, str) else _plots(panels)),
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


def _plots(panels: Sequence[Panel]) -> Iterable[str]:
    text = "Red lines are the residuals' quartiles. In a right model they follow the dashed ones."
    if any(isinstance(panel, Caterpillar) for panel in panels):
        text += " The residuals are given one draw of the random effects, so as not to be shrunken."
    yield tag("p", text)
    yield '<div class="plots">'
    for panel in panels:
        figure = plots.figure([panel])
        (ax,), svg = figure.axes, base64.b64encode(figure.svg().encode()).decode()
        alt = escape(f"{ax.get_title('left')}: {ax.get_ylabel()} by {ax.get_xlabel()}")
        yield f'<img alt="{alt}" src="data:image/svg+xml;base64,{svg}">'
    yield "</div>"
