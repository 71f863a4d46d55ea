"""Parse a formula into its response, terms and offsets.

formulaic supplies the tokens, the precedence and the algebra of terms. It is shown only
placeholders for the expressions, because it would run them as Python.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Token

from glmkit.design import limits
from glmkit.design.bars import Bar, split_bars
from glmkit.design.curve import Curve
from glmkit.design.expression import Expression, parse
from glmkit.design.smooth_terms import refuse_smooths, with_smooths_last
from glmkit.design.syntax import STRING
from glmkit.design.term_algebra import Term as Term
from glmkit.design.term_algebra import constant_term, expanded
from glmkit.errors import InputError, shown, unknown

_PARSER = DefaultFormulaParser()
_WORD_CHARACTER = re.compile(r"[\w.\u0300-\u1fff]")  # with the vowel marks of Indic and Thai
# formulaic counts the brackets inside a call's strings, so they are hidden as private characters.
_QUOTED = re.compile(rf"`[^`]*`|({STRING})")
_HIDE, _SHOW = (
    str.maketrans(*pair) for pair in permutations(("()[]`", "\ue000\ue001\ue002\ue003\ue004"))
)
_CONDITION = re.compile("[<>=!&]")


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary between the levels of a group, as in (1 + x | a:b)."""

    terms: tuple[Term, ...]
    group: Term
    correlated: bool  # as with one bar, and not with two


@dataclass(frozen=True)
class Formula:
    text: str
    responses: tuple[Expression, ...]  # several for shares, none in a one-sided formula
    trials: Expression | None  # from cbind(successes, failures)
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    random: tuple[RandomTerm, ...] = ()
    absorbed: tuple[Term, ...] = ()  # the factors after a bar
    curve: Curve | None = None  # whose parameters are among the terms

    @property
    def groups(self) -> list[Expression]:
        """The variables that are factors whatever they hold."""
        terms = (*(term.group for term in self.random), *self.absorbed)
        return list(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def regressors(self) -> list[Expression]:
        """The variables of the terms, fixed and random."""
        terms = (*self.terms, *(term for random in self.random for term in random.terms))
        return list(dict.fromkeys(variable for term in terms for variable in term))

    @property
    def variables(self) -> list[Expression]:
        return list(dict.fromkeys([*self.regressors, *self.groups]))

    @property
    def right(self) -> str:
        """The text after the ~."""
        tokens = _tokens(self.text)
        tilde = next(t for t in tokens if t.kind is Token.Kind.OPERATOR and "~" in t.token)
        return self.text[tilde.source_start + 1 :].strip()


def parse_formula(
    text: str, columns: Collection[str], reserved: Iterable[str] = (), one_sided: bool = False
) -> Formula:
    """Parse a formula, in which `.` is each column not in the response, an offset or `reserved`."""
    if not isinstance(text, str):
        raise InputError(
            f"The formula must be text such as 'y ~ x', not {type(text).__name__}. "
            "Give the formula first and the data second."
        )
    if len(text) > limits.FORMULA_LENGTH:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit is {limits.FORMULA_LENGTH:,}. "
            "Write . for all the other columns."
        )
    if not one_sided and (formula := _sum_of_columns(text, columns)):
        return formula
    try:
        left, right = _sides(_tokens(text), text, one_sided)
        responses, trials = _responses(left, columns)
        fixed, bracketed, after_bar = split_bars(right, text)
        random = [term for bar in bracketed for term in _random_terms(bar, columns)]
        absorbed = _groups(after_bar, columns) if after_bar else ()
        names, tree = _placeholders(fixed, columns)
    except FormulaicError as error:
        cause = re.sub(r"`_\d+`", "a term", str(error).splitlines()[0])
        raise InputError(
            f"The formula {shown(text)} cannot be read: {cause} "
            "Put a name with spaces or symbols in `backticks`."
        ) from None
    taken = {*(name for response in responses for name in response.columns), *reserved}
    taken.update(name for e in names if _arguments(e, "offset") for name in e.columns)
    groups = (*(term.group for term in random), *absorbed)
    taken.update(name for group in groups for variable in group for name in variable.columns)
    terms = expanded(names, tree, (name for name in columns if name not in taken))
    offsets = [term[0] for term in terms if len(term) == 1 and _arguments(term[0], "offset")]
    terms = [term for term in terms if len(term) != 1 or term[0] not in offsets]
    others = (*groups, *(term for each in random for term in each.terms))
    for response in responses:
        if response.is_column and any(response in term for term in (*terms, *others)):
            raise InputError(
                f"{shown(response.text)} is on both sides of ~. Remove it on the right."
            )
    inner = [_only_argument(offset) for offset in offsets]
    terms = with_smooths_last(sorted(terms, key=len))
    refuse_smooths([*responses, *offsets, *(variable for term in others for variable in term)])
    return Formula(text, responses, trials, tuple(terms), tuple(inner), tuple(random), absorbed)


def _sum_of_columns(text: str, columns: Collection[str]) -> Formula | None:
    """Read the commonest formula, y ~ a + b, directly, which spares a small fit a twentieth."""
    left, _, right = text.partition("~")
    names = [word.strip(" ") for word in (left, *right.split("+"))]
    plain = (name.isascii() and name.isidentifier() and name != "in" for name in names)
    if not (all(plain) and len({*names} & {*columns}) == len(names) < limits.COEFFICIENTS):
        return None
    response, *variables = map(Expression.column, names)
    return Formula(text, (response,), None, ((), *((v,) for v in variables)), ())


def _random_terms(bar: Bar, columns: Collection[str]) -> list[RandomTerm]:
    """Return a term for each group, of which a/b stands for two: a and a:b."""
    terms = tuple(sorted(expanded(*_placeholders(bar.effects, columns)), key=len))
    if not terms or any(_arguments(variable, "offset") for term in terms for variable in term):
        raise InputError(
            "Before the bar of a random effect, name what varies between the groups: (1 | g) for "
            "an intercept, or (x | g) for a slope too. An offset goes outside the brackets."
        )
    return [RandomTerm(terms, group, bar.correlated) for group in _groups(bar.group, columns)]


def _groups(tokens: list[Any], columns: Collection[str]) -> tuple[Term, ...]:
    if not (groups := tuple(filter(None, expanded(*_placeholders(tokens, columns))))):
        raise InputError("After a bar, name a column that groups the rows, as in (1 | g).")
    return groups


def _tokens(text: str) -> list[Any]:
    """Split a formula as formulaic does, but for R's package prefixes and bracketed conditions."""
    hidden = _QUOTED.sub(lambda m: m[1].translate(_HIDE) if m[1] else m[0], text)
    tokens: list[Any] = []
    opened = []  # where each open bracket is among the tokens
    conditions: set[int] = set()  # those of them that hold a condition
    for token in tokenize(hidden, word_chars=_WORD_CHARACTER):
        if token.kind is Token.Kind.PYTHON:
            token.token = token.token.translate(_SHOW)
            if len(tokens) > 1 and _symbol(tokens[-1]) in ("::", ":::"):
                del tokens[-2:]
        tokens.append(token)
        if token.kind is Token.Kind.CONTEXT and token.token == "(":
            opened.append(len(tokens) - 1)
        elif token.kind is Token.Kind.CONTEXT and token.token == ")" and opened:
            if (first := opened.pop()) in conditions and len(opened) < limits.NESTING:
                conditions.remove(first)
                inside = text[tokens[first].source_start : token.source_start + 1]
                tokens[first:] = [Token(f"I{inside}", kind="python")]
        elif opened and _has_condition([token]):
            conditions.add(opened[-1])
    return tokens


def _symbol(token: Any) -> str:
    return str(token.token) if token.kind is Token.Kind.OPERATOR else ""


def _is_percent(token: Any) -> bool:
    return bool(token.source and token.source[token.source_start] == "%")


def _has_condition(tokens: list[Any]) -> bool:
    return any(_CONDITION.search(_symbol(token)) for token in tokens)


def _sides(tokens: list[Any], text: str, one_sided: bool) -> tuple[list[Any], list[Any]]:
    operators = [_symbol(token) for token in tokens]
    split = next((i for i, symbol in enumerate(operators) if symbol.startswith("~")), None)
    if split is not None and (split == 0) == one_sided and "".join(operators).count("~") == 1:
        right = tokens[split + 1 :]
        if rest := operators[split][1:]:  # as in ~-1
            right.insert(0, Token(rest, kind="operator"))
        if right:
            left = tokens[:split]
            if {"/", "|"} & {*operators[:split]} or _has_condition(left):  # as in cured / n ~ dose
                left = [Token(f"I({text[: tokens[split].source_start]})", kind="python")]
            if _has_condition(right):
                raise InputError(
                    f"The formula {shown(text)} has a condition among its terms. Put the whole "
                    "condition inside I(...), as in I(x > 3) or I(!smoker)."
                )
            return left, right
    shape = (
        "one ~ and terms, as in '~ x + z'"
        if one_sided
        else "a response, one ~ and terms, as in 'y ~ x + z'"
    )
    raise InputError(f"The formula {shown(text)} needs {shape}.")


def _variable(token: Any, columns: Collection[str]) -> Expression:
    if token.token in columns:
        return Expression.column(token.token)
    if token.kind is Token.Kind.PYTHON:
        return parse(token.token, columns)
    raise unknown("column", token.token, columns)


def _responses(
    tokens: list[Any], columns: Collection[str]
) -> tuple[tuple[Expression, ...], Expression | None]:
    if tokens and (len(tokens) % 2 == 0 or any(token.token != "+" for token in tokens[1::2])):
        written = " ".join(token.token for token in tokens)
        raise InputError(
            f"The left of ~ must be one response, not {shown(written)}. Put arithmetic inside "
            "I(...) and a name with spaces in `backticks`; for successes and failures write "
            "cbind(successes, failures)."
        )
    responses = tuple(_variable(token, columns) for token in tokens[::2])
    match [_arguments(response, "cbind") for response in responses]:
        case [[successes, failures]]:
            text, aliases = responses[0].text, responses[0].aliases
            total = Expression(f"sum of {text}", ast.BinOp(successes, ast.Add(), failures), aliases)
            return (Expression(text, successes, aliases),), total
    return responses, None


def _arguments(expression: Expression, function: str) -> list[ast.expr]:
    match expression.tree:
        case ast.Call(func=ast.Name(id=name), args=args, keywords=[]) if name == function:
            return args
    return []


def _only_argument(offset: Expression) -> Expression:
    inner, *others = _arguments(offset, "offset")
    if others:
        raise InputError(f"{shown(offset.text)} takes one argument. Add its parts with +.")
    return Expression(offset.text.removeprefix("offset(")[:-1], inner, offset.aliases)


def _placeholders(tokens: list[Any], columns: Collection[str]) -> tuple[dict[Expression, str], Any]:
    names: dict[Expression, str] = {}
    words, depth = [], 0
    for token in tokens:
        if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            words.append(names.setdefault(_variable(token, columns), f"_{len(names)}"))
        elif token.token == ".":
            words.append("_dot")
        elif _symbol(token) not in ("", "in") and _is_percent(token):
            raise InputError(
                "Among terms, only %in% can stand between percent signs. Put arithmetic inside "
                "I(...), as in I(x %/% 10)."
            )
        elif token.token in ("[", "]"):
            raise InputError("Square brackets cannot group terms. Use round ones.")
        else:
            words.append("%in%" if token.token == "in" else token.token)
            depth += (token.token == "(") - (token.token == ")")
        if depth > limits.NESTING or len(names) > limits.COEFFICIENTS:
            raise InputError(
                f"A formula may have {limits.COEFFICIENTS:,} variables and {limits.NESTING} "
                "nested brackets at most. Simplify it."
            )
        if token.kind is Token.Kind.VALUE and not re.fullmatch(r"\d{1,9}|\.", token.token):
            raise constant_term(token.token)
    plain = len(words) % 2 and len(names) < limits.COEFFICIENTS
    if plain and {*words[1::2]} <= {"+"} and {*words[::2]} <= {*names.values()}:
        return names, None  # a plain sum, which is common, and quick to read without a tree
    return names, _PARSER.get_ast(" ".join(words))
