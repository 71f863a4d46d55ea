"""The models that are worth trying for a censored or truncated response."""

from __future__ import annotations

from glmkit.families import registry
from glmkit.selection.candidates import Option, Plan

_LIFETIMES = [Option("weibull"), Option("gamma"), Option("gaussian", transform="log")]
_TOBIT = [Option("gaussian"), Option("student_t")]


def within_limits(plan: Plan, censored: bool, truncated_below: bool) -> Plan:
    """Adapt the plan that suits the recorded values. Their zeros may be only limits."""
    first, further = plan.first, plan.further
    if censored and plan.kind == "positive with zeros":
        first, further = [*_TOBIT, *_LIFETIMES], []
    elif Option("gamma") in first:
        first = [*dict.fromkeys([*_LIFETIMES, *first])]
    elif censored and plan.kind == "proportions":
        first = [*dict.fromkeys([*first, *_TOBIT])]

    def suits(option: Option) -> bool:
        family = registry.family(option.family)
        has_zeros = any(role.formula == "zeros" for role in family.predictors)
        return not (family.quasi or (has_zeros and truncated_below))

    return Plan(
        plan.kind, [*filter(suits, first)], [x for x in further if suits(x) and x not in first]
    )
