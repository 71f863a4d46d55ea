"""The parts of a formula that bars set off: random effects in brackets, and absorbed factors."""

from __future__ import annotations

from typing import Any, NamedTuple

from formulaic.parser.types import Token

from glmkit.errors import InputError, shown


class Bar(NamedTuple):
    """The tokens of (effects | group)."""

    effects: list[Any]
    group: list[Any]
    correlated: bool


class RightSide(NamedTuple):
    fixed: list[Any]
    random: list[Bar]
    absorbed: list[Any]


def split_bars(tokens: list[Any], text: str) -> RightSide:
    """Split the tokens of x + (1 | g) | a into those of its three parts."""
    if not any(map(_is_bar, tokens)):
        return RightSide(tokens, [], [])
    parts: list[list[Any]] = [[]]
    random, items = [], _outermost(tokens)
    for k, item in enumerate(items):
        if not any(map(_is_bar, item)):
            parts[-1] += item
        elif len(item) == 1 and item[0].token == "|" and len(parts) == 1:
            parts.append([])
        else:
            before = parts[-1].pop().token if parts[-1] else "+"
            after = items[k + 1][0].token if items[k + 1 :] else "+"
            if before != "+" or after[0] not in "+-|":
                raise _misplaced(text)
            random.append(_bar(item, text))
    if parts[1:] and not (parts[1] and items[0][0].token != "|"):
        raise _misplaced(text)
    fixed, absorbed, *_ = (
        part[1:] if part and part[0].token == "+" else part for part in (*parts, [])
    )
    return RightSide(fixed or [Token("1", kind="value")], random, absorbed)


def _outermost(tokens: list[Any]) -> list[list[Any]]:
    """Group the tokens so that each outermost bracket is one item, with all that it holds."""
    items: list[list[Any]] = []
    depth = 0
    for token in tokens:
        if depth <= 0:
            items.append([])
        items[-1].append(token)
        if token.kind is Token.Kind.CONTEXT:
            depth += 1 if token.token in "([" else -1
    return items


def _bar(bracket: list[Any], text: str) -> Bar:
    inside = _outermost(bracket[1:-1])
    bars = [k for k, item in enumerate(inside) if any(map(_is_bar, item))]
    if len(bars) != 1 or bars[0] in (0, len(inside) - 1) or bracket[-1].token != ")":
        raise _misplaced(text)
    if (symbol := inside[bars[0]][0].token) not in ("|", "||"):
        raise _misplaced(text)
    effects, group = inside[: bars[0]], inside[bars[0] + 1 :]
    return Bar(_flat(effects), _flat(group), symbol == "|")


def _flat(items: list[list[Any]]) -> list[Any]:
    return [token for item in items for token in item]


def _is_bar(token: Any) -> bool:
    return token.kind is Token.Kind.OPERATOR and "|" in token.token


def _misplaced(text: str) -> InputError:
    return InputError(
        f"The formula {shown(text)} has a | out of place. Add a random effect as + (1 | group), "
        "and put absorbed factors after one bar at the end, as in y ~ x | a + b. For a model of "
        'the zeros or the dispersion, give zeros="~ ..." or dispersion="~ ...".'
    )
