"""Edit a formula by another in which a dot stands for what it had, as in . ~ . + z."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from glmkit.design.expression import Expression
from glmkit.design.formula import Formula, RandomTerm, Term, parse_formula
from glmkit.design.smooth_terms import is_smooth
from glmkit.design.syntax import STRING
from glmkit.errors import InputError, shown

_QUOTED = rf"`[^`]*`|{STRING}"
_DOT = re.compile(rf"{_QUOTED}|(?<![\w.\u0300-\U0010ffff])(\.)(?![\w.\u0300-\U0010ffff])")
_SYMBOL = re.compile(rf"{_QUOTED}|\S")


class _Item(NamedTuple):
    symbol: str  # the one before it, if there is any
    text: str


def has_dot(text: str) -> bool:
    return any(match[1] for match in _DOT.finditer(text))


def has_random(text: str) -> bool:
    return any(_is_random(item.text) for item in _split(text, "~+-|"))


def sides(text: str) -> tuple[str, str]:
    """Return the text on each side of the ~."""
    match _split(text, "~") if isinstance(text, str) else None:
        case [left, right] if right.text:
            return left.text, right.text
    raise InputError(
        f"A formula needs one ~ with terms after it, as in '. ~ . + z', not {shown(text)}."
    )


def edited(old: Formula, edit: str, columns: Collection[str]) -> str:
    """Return the text of a formula after an edit. A left side that is empty stays as it was."""
    left, right = sides(edit)
    old_left, old_right = sides(old.text)
    if right == "." and not has_dot(old_right):
        right = old_right
    elif has_dot(right):
        right = _right_text(_edited_right(old, right, columns))
    return f"{_edited_left(old, old_left, left)} ~ {right}".strip()


def substituted(old: Formula, edit: str) -> str:
    """Do as `edited`, where the right side is an expression and has no terms."""
    left, right = sides(edit)
    old_left, old_right = sides(old.text)
    old_right, *absorbed = (item.text for item in _split(old_right, "|"))
    right, *after_bar = (item.text for item in _split(right, "|"))
    if after_bar or not has_dot(right):
        absorbed = [_replaced(text, " + ".join(absorbed) or "1") for text in after_bar]
    first, *others = _split(right, "+-")
    if first.text == ".":  # which needs no brackets
        rest = "".join(f" {item.symbol} {item.text}" for item in others)
        right = old_right + _replaced(rest, f"({old_right})")
    else:
        right = _replaced(right, f"({old_right})")
    return f"{_edited_left(old, old_left, left)} ~ {' | '.join([right, *absorbed])}"


def without_variable(old: Formula, name: str) -> str:
    """Return the text of a formula in which a variable is left out of every fixed term."""
    terms = [tuple(v for v in term if v.text != name) for term in old.terms]
    terms = [
        term
        for term, was in zip(terms, old.terms, strict=True)
        if term == was or not is_smooth(was)
    ]
    absorbed = tuple(term for term in old.absorbed if _term_text(term) != name)
    kept = replace(old, terms=tuple(dict.fromkeys(terms)), absorbed=absorbed)
    return f"{sides(old.text)[0]} ~ {_right_text(kept)}".strip()


def _edited_left(old: Formula, old_left: str, left: str) -> str:
    if left in ("", "."):
        return old_left
    return _replaced(left, " + ".join(response.code for response in old.responses))


def _edited_right(old: Formula, right: str, columns: Collection[str]) -> Formula:
    before, *after_bar = _split(right, "|")
    if len(after_bar) > 1 or not before.text:
        return _parsed(right, columns)  # which says what is wrong with it
    keeps = has_dot(before.text)
    random, fixed = list(old.random if keeps else ()), []
    for item in _split(before.text, "+-"):
        if _is_random(item.text):
            random = _with_random(random, item, columns)
        elif item.symbol or item.text:
            fixed.append(item)
    terms = [_term_text(term) for term in old.terms if term]
    intercept = () in old.terms or bool(old.absorbed)
    dot = f"({' + '.join(terms)})" if terms else str(int(intercept))
    start = [str(int(intercept)), *map(_offset_text, old.offsets)] if keeps else ["1"]
    new = replace(_summed(" + ".join(start), fixed, dot, columns), random=tuple(random))
    if not after_bar:
        return replace(new, absorbed=old.absorbed)
    dot = f"({' + '.join(map(_term_text, old.absorbed)) or 1})"
    absorbed = _summed("1", _split(after_bar[0].text, "+-"), dot, columns).terms
    return replace(new, absorbed=tuple(filter(None, absorbed)))


def _summed(start: str, items: Iterable[_Item], dot: str, columns: Collection[str]) -> Formula:
    """Parse a sum, refusing to take away what is not there, since that is likely a slip."""
    text = start
    for symbol, item in items:
        longer = f"{text} {symbol or '+'} {_replaced(item, dot)}"
        if symbol == "-" and not item.isdecimal():
            had, has = _parsed(text, columns), _parsed(longer, columns)
            if (had.terms, had.offsets) == (has.terms, has.offsets):
                raise _absent(item, _right_text(had))
        text = longer
    return _parsed(text, columns)


def _with_random(
    random: list[RandomTerm], item: _Item, columns: Collection[str]
) -> list[RandomTerm]:
    def key(term: RandomTerm) -> object:
        return {*map(frozenset, term.terms)}, set(term.group), term.correlated

    given = _parsed(item.text, columns).random
    if item.symbol != "-":
        return [*random, *(term for term in given if key(term) not in map(key, random))]
    if any(key(term) not in map(key, random) for term in given):
        raise _absent(item.text, " + ".join(map(_random_text, random)) or "no random effects")
    return [term for term in random if key(term) not in map(key, given)]


def _absent(item: str, present: str) -> InputError:
    return InputError(
        f"{shown(item)} cannot be taken away, since it is not a term there. The formula has "
        f"{shown(present)}. For an absorbed factor, write '. ~ . | . - name'."
    )


def _parsed(right: str, columns: Collection[str]) -> Formula:
    return parse_formula(f"~ {right}", columns, one_sided=True)


def _is_random(item: str) -> bool:
    return item[:1] + item[-1:] == "()" and len(_split(item[1:-1], "|")) > 1


def _right_text(formula: Formula) -> str:
    items = [_term_text(term) for term in formula.terms if term]
    if () not in formula.terms and not formula.absorbed:
        items.insert(0, "0")
    items = [*(items or ["1"]), *map(_offset_text, formula.offsets)]
    fixed = " + ".join([*items, *map(_random_text, formula.random)])
    return " | ".join(filter(None, [fixed, " + ".join(map(_term_text, formula.absorbed))]))


def _term_text(term: Term) -> str:
    return ":".join(variable.code for variable in (term[:1] if is_smooth(term) else term))


def _offset_text(offset: Expression) -> str:
    return f"offset({offset.text})"


def _random_text(term: RandomTerm) -> str:
    effects = [_term_text(each) for each in term.terms if each]
    if () not in term.terms:
        effects.insert(0, "0")
    bar = "|" if term.correlated else "||"
    return f"({' + '.join(effects) or 1} {bar} {_term_text(term.group)})"


def _replaced(text: str, dot: str) -> str:
    return _DOT.sub(lambda match: dot if match[1] else match[0], text)


def _split(text: str, symbols: str) -> list[_Item]:
    """Split text at each of these symbols that is outside all brackets and quotes."""
    places = [-1, *_outermost(text, symbols), len(text)]
    return [
        _Item(text[start] if start >= 0 else "", text[start + 1 : stop].strip())
        for start, stop in pairwise(places)
    ]


def _outermost(text: str, symbols: str) -> Iterator[int]:
    depth = 0
    for match in _SYMBOL.finditer(text):
        depth += (match[0] in ("(", "[", "{")) - (match[0] in (")", "]", "}"))
        if not depth and match[0] in tuple(symbols):
            yield match.start()
