"""The checks of a fit, as text and as JSON."""

from __future__ import annotations

import json
import math
from collections import defaultdict

from glmkit.diagnostics.checks import LEVEL, Outcome
from glmkit.errors import counted, listed
from glmkit.report.text import aligned, p_value, paragraph

_IMPROVE = "fit.improve() tries such changes, and keeps those that help."


def headline(outcome: Outcome) -> str:
    if not outcome.verdicts:
        return "No check could be run."
    p = p_value(outcome.p_value)
    overall = f"p {'< ' + p[1:] if p[0] == '<' else '= ' + p} for all checks together"
    if outcome.diagnosis:
        return f"The model does not fit ({overall}). The leading cause is {outcome.diagnosis}."
    if any(verdict.allowed for verdict in outcome.verdicts.values()):
        return (
            f"The misfit is detectable ({overall}), but the robust errors allow for it. "
            "Prediction intervals do not."
        )
    if outcome.p_value < LEVEL:
        return f"The misfit is detectable ({overall}), but too small to matter."
    return f"No misfit was found ({overall})."


def advice(outcome: Outcome) -> list[str]:
    """Return advice for the leading cause, and for any fault that mending it would leave."""
    if not (lead := outcome.diagnosis):
        return []
    problems = {k: v.advice for k, v in outcome.verdicts.items() if v.verdict == "problem"}
    again = (
        " Then check again, since one fault can trip several checks." if len(problems) > 1 else ""
    )
    lasting = ("curvature", "basis", "interaction", "offset", "dependence", "slopes")
    others = [k for k in lasting if k in problems and k != lead]
    return [problems[lead] + again, *(f"For {k}: {problems[k]}" for k in others), _IMPROVE]


def remarks(outcome: Outcome) -> list[str]:
    lines = []
    if rows := outcome.influential.tolist():
        lines.append(
            f"Influential, with Cook's distance above 0.5: {counted(len(rows))}, labelled "
            f"{listed(rows)}."
        )
    if outcome.within_two is not None:
        lines.append(
            f"{outcome.within_two:.1%} of the standardized residuals lie within -2 to 2, where "
            "about 95% are expected."
        )
    by_reason = defaultdict(list)
    for name, reason in outcome.skipped.items():
        by_reason[reason].append(name)
    if by_reason:
        reasons = (f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())
        lines.append(f"Not run: {'; '.join(reasons)}.")
    return lines


def to_text(outcome: Outcome) -> str:
    rows = [(k, v.verdict, p_value(v.p_value)) for k, v in outcome.verdicts.items()]
    lines = aligned([("check", "verdict", "p"), *rows], "<<>").splitlines()
    effects = ["effect", *(verdict.effect for verdict in outcome.verdicts.values())]
    table = [
        paragraph(f"{line}  {effect}", " " * (len(line) + 2))
        for line, effect in zip(lines, effects, strict=True)
    ]
    sections = [
        [paragraph(headline(outcome))],
        table if rows else [],
        [paragraph(line, "  ") for line in advice(outcome)],
        [paragraph(line, "  ") for line in remarks(outcome)],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def to_json(outcome: Outcome) -> str:
    record = {
        "ok": outcome.ok,
        "p_value": None if math.isnan(outcome.p_value) else outcome.p_value,
        "diagnosis": outcome.diagnosis,
        "checks": {name: vars(verdict) for name, verdict in outcome.verdicts.items()},
        "skipped": outcome.skipped,
        "outliers": outcome.outliers.tolist(),
        "influential": outcome.influential.tolist(),
    }
    return json.dumps(record, indent=2, allow_nan=False, default=str)
