"""The words for the size of an effect, and for advice."""

from __future__ import annotations

import re

from glmkit.families.base import ROBUST, Family, Fault

_LARGEST = 10_000


def size(x: float, form: str, about: bool = False) -> str:
    """Write a number in this format, or give a bound if it is huge or infinite."""
    largest, unit = (_LARGEST / 100, "%") if form.endswith("%") else (_LARGEST, "")
    if abs(x) > largest:
        return f"over {_LARGEST:,}{unit}" if x > 0 else f"below -{_LARGEST:,}{unit}"
    return f"{'about ' if about else ''}{x:z,{form}}"


def for_mixed(advice: str, fault: Fault, family: Family) -> str:
    """Return a family's advice without the quasi families, which can have no random effects."""
    advice = advice.replace(ROBUST, f"Unless the groups are crossed, u{ROBUST[1:]}")
    advice = re.sub(r', or family="quasi[^.]*', "", advice)
    if 'family="quasi' not in advice:
        return advice
    if family.support.low < 0:  # a normal fit to shares
        return advice.replace("quasibinomial", "beta")
    if fault == "narrower":
        return "Look for a limit on the counts. The standard errors are on the safe side."
    return "Look for a missing predictor, or try another link."
