"""The words for the size of an effect, and for advice."""

from __future__ import annotations

import json
import re

from glmkit.families.base import ROBUST, Family, Fault

MISSING_PREDICTOR = "Look for a missing predictor."
ROBUST_IF_NESTED = f"Unless the groups are crossed, u{ROBUST[1:]}"
_LARGEST = 10_000


def size(x: float, form: str, about: bool = False) -> str:
    """Write a number in this format, or give a bound if it is huge or infinite."""
    largest, unit = (_LARGEST / 100, "%") if form.endswith("%") else (_LARGEST, "")
    if abs(x) > largest:
        return f"over {_LARGEST:,}{unit}" if x > 0 else f"below -{_LARGEST:,}{unit}"
    return f"{'about ' if about else ''}{x:z,{form}}"


def literal(text: str) -> str:
    """Write text as a Python string."""
    return json.dumps(text, ensure_ascii=False)


def without_robust(advice: str) -> str:
    """Return the advice for a fit that already has robust errors."""
    rest = advice.replace(ROBUST_IF_NESTED, "").replace(ROBUST, "").strip()
    return rest or (advice and MISSING_PREDICTOR)


def without_quasi(advice: str, fault: Fault, family: Family) -> str:
    """Return a family's advice for a model that needs a likelihood, as random effects do."""
    advice = re.sub(r', or family="quasi[^.]*', "", advice)
    if 'family="quasi' not in advice:
        return advice
    if family.support.low < 0:  # a normal fit to shares
        return advice.replace("quasibinomial", "beta")
    if fault == "narrower":
        return "Look for a limit on the counts. The standard errors are on the safe side."
    return "Look for a missing predictor, or try another link."
