"""The steps of `improve`, as text."""

from __future__ import annotations

from glmkit.errors import printable
from glmkit.model.estimate import Estimate
from glmkit.report.text import paragraph


def to_text(estimate: Estimate) -> str:
    lines = [
        f"{number}. {printable(step.change)}: {printable(step.reason)}"
        + (f". AIC fell by {step.gain:,.0f}." if step.gain > 0 else ".")
        for number, step in enumerate(estimate.steps, 1)
    ]
    return "\n".join(paragraph(line, "   ") for line in lines or ["Nothing was changed."])
