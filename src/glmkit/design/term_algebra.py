"""Expand the operators of a formula, such as * and ^, into a list of terms."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from formulaic.parser.types import ASTNode, Factor, OrderedSet, Token
from formulaic.parser.types import Term as ParsedTerm

from glmkit.design import limits
from glmkit.design.expression import Expression
from glmkit.errors import InputError, shown

Term: TypeAlias = tuple[Expression, ...]  # the intercept is the empty product

_ONE = ParsedTerm([Factor("1", eval_method="literal")])
_MOST_PRODUCTS = 20 * limits.COEFFICIENTS  # formed in one step, before duplicates are merged


def expanded(names: dict[Expression, str], tree: Any, dot: Iterable[str] = ()) -> list[Term]:
    if tree is None:
        return [(), *((variable,) for variable in names)]
    return _Expansion(names, list(map(Expression.column, dot))).terms(tree)


def constant_term(text: str) -> InputError:
    return InputError(
        f"The constant {shown(text)} cannot be a term. Put arithmetic inside I(...), and a "
        "column's name in `backticks`."
    )


class _Expansion:
    """The expansion of formulaic's syntax tree, which checks each product's size beforehand."""

    def __init__(self, names: dict[Expression, str], dot: list[Expression]) -> None:
        names = dict(names)
        self.dot = [names.setdefault(column, f"_{len(names)}") for column in dot]
        self.variables = {name: variable for variable, name in names.items()}
        self.budget = 2 * _MOST_PRODUCTS

    def terms(self, tree: Any) -> list[Term]:
        return [self._variables_of(term) for term in self._expand(tree, outermost=True)]

    def _variables_of(self, term: Any) -> Term:
        return tuple(self.variables[f.expr] for f in term.factors if f.expr != "1")

    def _expand(self, node: Any, outermost: bool = False) -> dict[Any, None]:
        chain = []  # a long sum leans left, deeper than recursion could follow
        while isinstance(node, ASTNode) and len(node.args) == 2:
            chain.append(node)
            node = node.args[0]
        terms = self._leaf(node)
        for step in reversed(chain):
            symbol = step.operator.symbol
            if symbol in ("^", "**"):
                terms = self._power(terms, step.args[1])
                continue
            right = self._expand(step.args[1])
            if symbol == "+":
                terms.update(right)
            elif symbol == "-":
                if _ONE in right and not outermost:
                    raise _misplaced_minus()
                for term in right:
                    terms.pop(term, None)
            else:
                self._spend(terms, right)
                terms = self._tidy(step.operator.to_terms(OrderedSet(terms), OrderedSet(right)))
            if len(terms) > limits.COEFFICIENTS:
                raise _too_many()
        return terms

    def _leaf(self, node: Any) -> dict[Any, None]:
        if isinstance(node, ASTNode):
            if node.operator.symbol != "+":
                raise _misplaced_minus()
            while isinstance(node, ASTNode) and node.operator.symbol == "+" and len(node.args) == 1:
                node = node.args[0]
            return self._expand(node)
        if node.token == "1":
            return {_ONE: None}
        if node.kind is Token.Kind.VALUE:
            raise constant_term(node.token)
        names = self.dot if node.token == "_dot" else [node.token]
        return dict.fromkeys(ParsedTerm([Factor(name)]) for name in names)

    def _power(self, base: dict[Any, None], exponent: Any) -> dict[Any, None]:
        if not isinstance(exponent, Token) or not exponent.token.isdecimal():
            raise InputError("In a formula ^ takes a whole number. Put arithmetic inside I(...).")
        if len(base.keys() - {_ONE}) == 1:
            term = next(term for term in base if term != _ONE)
            name, k = ":".join(v.text for v in self._variables_of(term)), exponent.token
            raise InputError(
                f"In a formula {name}^{k} crosses terms, and so means just {name}. "
                f"For a power write I({name}**{k}) or poly({name}, {k})."
            )
        terms = base
        for _ in range(min(int(exponent.token), len(base)) - 1):
            self._spend(terms, base)
            terms = self._tidy(left * right for left in terms for right in base)
        return terms

    def _spend(self, left: Collection[Any], right: Collection[Any]) -> None:
        products = len(left) * len(right)
        self.budget -= products
        if products > _MOST_PRODUCTS or self.budget < 0:
            raise _too_many()

    def _tidy(self, products: Iterable[Any]) -> dict[Any, None]:
        terms: dict[Any, None] = {}
        for term in products:
            if term.degree < len(term.factors) and term.degree:  # 1:x is x
                term = ParsedTerm(factor for factor in term.factors if factor.expr != "1")
            terms[term] = None
            if len(terms) > limits.COEFFICIENTS or term.degree > limits.INTERACTION_ORDER:
                raise _too_many()
        return terms


def _too_many() -> InputError:
    return InputError(
        f"The formula expands past the limit of {limits.COEFFICIENTS:,} terms, or of "
        f"{limits.INTERACTION_ORDER} variables in one term. Ask for fewer interactions: "
        "(a + b + c)^2 gives pairs only."
    )


def _misplaced_minus() -> InputError:
    return InputError(
        "A minus sign or a 0 inside brackets is unclear in a formula. To drop the intercept, end "
        "with - 1; put arithmetic inside I(...)."
    )
