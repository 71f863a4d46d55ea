"""Rewrite R's operators as Python's, with brackets that keep R's order of evaluation.

From the loosest to the tightest, that order is |, &, !, comparisons, + and -, * and /, the
operators between percent signs, the colon of a range, a sign, and a power.
"""

from __future__ import annotations

import re

from glmkit.design import limits

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*" """.strip()
_TOKEN = re.compile(
    rf"{STRING}|not\s+in\b|[\d.]+[eE][-+]\d+|[\w.]+|%%|%/%|%in%|&&|\|\||\*\*|//|[<>=!]=|\S"
)
_SYNONYMS = {"^": "**", "&&": "&", "||": "|"}
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_SEPARATORS = {",", "=", "and", "or", "not"}
_ARITHMETIC = {"<", "<=", ">", ">=", "==", "!=", "in", "not in", "+", "-", "*", "/", "//", "%"}
_PERCENT = {"%%": "%", "%/%": "//", "%in%": "in"}
_OPERATORS = {*_ARITHMETIC, *_PERCENT, ":", "**", "~"}


def to_python(code: str) -> str:
    """Return Python's spelling of an expression, or raise as its parser would."""
    groups: list[list[str]] = [[]]  # the open brackets, each with the tokens since
    for token in _TOKEN.findall(code):
        if token in _CLOSING:
            groups.append([token])
            if len(groups) > 2 * limits.NESTING:
                raise RecursionError
        elif token in _CLOSING.values():
            if len(groups) == 1 or _CLOSING[groups[-1][0]] != token:
                raise SyntaxError
            opening, *inside = groups.pop()
            separators = _SEPARATORS | {":"} if opening == "{" else _SEPARATORS
            groups[-1].append(f"{opening}{_items(inside, separators)}{token}")
        else:
            groups[-1].append(
                "not in" if re.match(r"not\s", token) else _SYNONYMS.get(token, token)
            )
    if len(groups) > 1:
        raise SyntaxError
    return _items(groups[0], _SEPARATORS).strip()


def _items(tokens: list[str], separators: set[str]) -> str:
    operands, between = _split(tokens, separators)
    return _joined([_logic(operand) for operand in operands], between)


def _logic(tokens: list[str]) -> str:
    for symbol in "|&":
        if symbol in tokens:
            operands, between = _split(tokens, {symbol})
            return _joined([f"({_logic(_required(operand))})" for operand in operands], between)
    if "!" in tokens:  # it negates all that follows it
        at = tokens.index("!")
        tokens = [*tokens[:at], f"(not {_logic(tokens[at + 1 :])})"]
    operands, between = _split(tokens, _ARITHMETIC)
    return _joined([_percent(operand) for operand in operands], between)


def _percent(tokens: list[str]) -> str:
    (first, *others), between = _split(tokens, set(_PERCENT))
    code = _range(first)
    for symbol, operand in zip(between, others, strict=True):
        code = f"({code} {_PERCENT[symbol]} {_range(operand)})"
    return code


def _range(tokens: list[str]) -> str:
    ends, colons = _split(tokens, {":"})
    codes = [" ".join(end) for end in ends]
    if len(colons) > 1 or (colons and not all(ends)):
        raise SyntaxError
    return f"seq({', '.join(codes)})" if colons else codes[0]


def _split(tokens: list[str], symbols: set[str]) -> tuple[list[list[str]], list[str]]:
    """Return the operands and the symbols between them. A sign stays with its operand."""
    operands: list[list[str]] = [[]]
    between = []
    for token in tokens:
        is_sign = token in ("+", "-") and (not operands[-1] or operands[-1][-1] in _OPERATORS)
        if token in symbols and not is_sign:
            between.append(token)
            operands.append([])
        else:
            operands[-1].append(token)
    return operands, between


def _joined(operands: list[str], between: list[str]) -> str:
    return " ".join(f"{a} {b}" for a, b in zip(operands, [*between, ""], strict=True))


def _required(operand: list[str]) -> list[str]:
    if not operand:
        raise SyntaxError
    return operand
