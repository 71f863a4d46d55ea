"""The checks of a fit, as text and as JSON."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Sequence

from glmkit.diagnostics.checks import LEVEL, Outcome
from glmkit.diagnostics.wording import size
from glmkit.errors import counted, listed, printable
from glmkit.remedies.remedy import Remedy
from glmkit.report.text import aligned, p_value, paragraph

_IMPROVE = "fit.improve() tries such changes, and keeps those that help."
_SHOWN = 3  # remedies
_OF_REMEDY = ("text", "change", "reason", "gain", "consequences")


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


def faults(outcome: Outcome) -> tuple[str, ...]:
    """Return each problem in a few words."""
    verdicts = outcome.verdicts.items()
    return tuple(f"{name} ({v.effect})" for name, v in verdicts if v.verdict == "problem")


def advice(outcome: Outcome, remedies: Sequence[Remedy] = ()) -> list[str]:
    """Return the remedies that were found to help or, without any, what the checks advise."""
    if remedies:
        best, *others = remedies[:_SHOWN]
        gain = f", which takes {size(best.gain, '.0f')} off AIC" if best.gain else ""
        return [
            f"Best remedy{gain}: {best.text}",
            best.consequences,
            *(f"Also helps: {other.text}" for other in others),
            "fit.improve() applies remedies in turn, until the checks pass or nothing helps.",
        ]
    if not (lead := outcome.diagnosis):
        return []
    problems = {k: v.advice for k, v in outcome.verdicts.items() if v.verdict == "problem"}
    again = (
        " Then check again, since one fault can trip several checks." if len(problems) > 1 else ""
    )
    lasting = ("curvature", "basis", "interaction", "offset", "dependence", "slopes")
    further = [k for k in lasting if k in problems and k != lead]
    return [problems[lead] + again, *(f"For {k}: {problems[k]}" for k in further), _IMPROVE]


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


def to_text(outcome: Outcome, remedies: Sequence[Remedy] = ()) -> str:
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
        [_advised(line) for line in advice(outcome, remedies)],
        [paragraph(line, "  ") for line in remarks(outcome)],
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _advised(line: str) -> str:
    """Wrap a line of advice, but keep any code whole on a line of its own, to be pasted."""
    words, fit, code = line.partition(": fit.")
    return f"{words}:\n  fit.{printable(code)}" if fit else paragraph(line, "  ")


def to_json(outcome: Outcome, remedies: Sequence[Remedy] = ()) -> str:
    record = {
        "ok": outcome.ok,
        "p_value": None if math.isnan(outcome.p_value) else outcome.p_value,
        "diagnosis": outcome.diagnosis,
        "checks": {name: vars(verdict) for name, verdict in outcome.verdicts.items()},
        "remedies": [{key: getattr(each, key) for key in _OF_REMEDY} for each in remedies],
        "skipped": outcome.skipped,
        "outliers": outcome.outliers.tolist(),
        "influential": outcome.influential.tolist(),
    }
    return json.dumps(record, indent=2, allow_nan=False, default=str)
