"""Absorbed factors, as the variables of a design. Their columns follow its intercept."""

from __future__ import annotations

from dataclasses import dataclass, field

from glmkit.design.expression import Expression, parse
from glmkit.design.formula import Formula, Term


@dataclass(frozen=True)
class Absorbed(Expression):
    """The factor whose levels are the values of a term after the bar, or their combinations."""

    term: Term = field(compare=False)

    @classmethod
    def of(cls, term: Term) -> Absorbed:
        inner = ", ".join(variable.code for variable in term)
        if len(term) > 1:
            inner = f"interaction({inner}, sep=':', lex_order=True, occurring=True)"
        factor = parse(f"C({inner})", [name for variable in term for name in variable.columns])
        name = ":".join(variable.text for variable in term)
        return cls(f"absorbed {name}", factor.tree, factor.aliases, term)

    @property
    def name(self) -> str:
        """The term as it is written after the bar."""
        return ":".join(variable.text for variable in self.term)

    @property
    def code(self) -> str:
        return ":".join(f"C({variable.code})" for variable in self.term)


def design_terms(formula: Formula) -> tuple[Term, ...]:
    """Return a formula's terms, after an intercept and any factors that it absorbs.

    The factors come first so that a regressor that they span is the one that is aliased.
    """
    if not formula.absorbed:
        return formula.terms
    return (), *((Absorbed.of(term),) for term in formula.absorbed), *filter(None, formula.terms)


def is_absorbed(term: Term) -> bool:
    return len(term) == 1 and isinstance(term[0], Absorbed)
