"""Decide which factors of each term lose a column, so that the design has full rank.

A term with factors a and b spans the spaces 1, a', b' and a':b', where a' is `a` less one column.
Those that earlier terms span are left out, and 1 + a' is then merged back into the full `a`.
The outcome is formulaic's, which finds it only by building a matrix.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import combinations
from typing import TypeAlias

from glmkit.design.expression import Expression
from glmkit.design.formula import Term

CodedTerm: TypeAlias = tuple[tuple[Expression, bool], ...]  # variables, and which are reduced
_Key: TypeAlias = frozenset[tuple[str, bool]]


def coded_terms(
    terms: Iterable[Term], spanning: Collection[str]
) -> Iterator[tuple[Term, CodedTerm]]:
    """Yield the codings of each term, given the variables that span the intercept."""
    covered: set[_Key] = set()
    for term in terms:
        fixed = frozenset((v.text, False) for v in term if v.text not in spanning)
        optional = [(v.text, True) for v in term if v.text in spanning]
        merged: dict[_Key, None] = {}
        for size in range(len(optional) + 1):
            for chosen in combinations(optional, size):
                if (key := fixed.union(chosen)) not in covered:
                    covered.add(key)
                    _merge(key, merged)
        for key in merged:
            reduced = dict(key)
            yield term, tuple((v, reduced[v.text]) for v in term if v.text in reduced)


def without_margins(
    terms: Iterable[Term], spanning: Collection[str], optional: Collection[str]
) -> list[str]:
    """Return those of the `optional` variables that, as factors, would need all their levels."""
    whole = {
        variable.text
        for term, coded in coded_terms(terms, {*spanning, *optional})
        for variable in term
        if (variable, True) not in coded
    }
    return [name for name in optional if name in whole]


def _merge(key: _Key, merged: dict[_Key, None]) -> None:
    for smaller in merged:
        if len(smaller) == len(key) - 1 and smaller < key:
            ((name, reduced),) = key - smaller
            if reduced:
                del merged[smaller]
                _merge(smaller | {(name, False)}, merged)
                return
    merged[key] = None
