"""Parse an expression over columns into a tree that holds only whitelisted syntax.

Nothing here or in `evaluate` reaches Python's `eval`: a formula can name columns, constants and
the functions in `functions`, and nothing else.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from glmkit.design import limits
from glmkit.design.functions import CONSTANTS, FACTORS, FUNCTION_NAMES, OPERATORS, canonical
from glmkit.design.syntax import STRING, to_python
from glmkit.errors import InputError, shown, unknown

_WORD = r"[\w.\u0300-\U0010ffff]"
_NUMBER = rf"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!{_WORD})"
_PACKAGE = r"[A-Za-z][\w.]{0,60}:::?"
_LEXEME = re.compile(
    rf"(?P<literal>{STRING}|{_NUMBER})|`(?P<quoted>[^`]*)`"
    rf"|(?:{_PACKAGE})?(?P<word>{_WORD}+)(?=\s*(?P<next>\(|=(?!=))?)"
)
_ALIAS = re.compile(rf"{STRING}|(_\d+)")
_ARGUMENT_END = re.compile(r"\s*[,)]")
_KEYWORDS = {"and", "or", "not", "in", "True", "False", "None"}
_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.keyword, ast.Name, ast.Load),
    *(ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.In, ast.NotIn, *OPERATORS),
)


@dataclass(frozen=True)
class Expression:
    """A checked expression. Each name in `tree` is an alias for a column, or else a function."""

    text: str
    tree: ast.expr = field(compare=False)
    aliases: dict[str, str] = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.text)

    @classmethod
    def column(cls, name: str) -> Expression:
        return cls(name, ast.Name("_0"), {"_0": name})

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.aliases.values()))

    @cached_property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name) and self.tree.id in self.aliases

    @property
    def code(self) -> str:
        """The text as written in a formula, with any backticks."""
        return quoted(self.text) if self.is_column else self.text

    def part(self, node: ast.expr) -> Expression:
        """Return a node of the tree as a separate expression."""
        if isinstance(node, ast.Name) and node.id in self.aliases:
            return Expression.column(self.aliases[node.id])
        names = [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n.id in self.aliases]
        aliases = {name: self.aliases[name] for name in names}
        text = _ALIAS.sub(
            lambda m: quoted(aliases[m[1]]) if m[1] in aliases else m[0], ast.unparse(node)
        )
        return Expression(text if isinstance(node, ast.Call) else f"I({text})", node, aliases)


def unwrapped(node: ast.expr) -> ast.expr:
    """Return what stands inside any I(...)."""
    match node:
        case ast.Call(func=ast.Name(id="I"), args=[inner], keywords=[]):
            return unwrapped(inner)
    return node


def is_condition(node: ast.expr | None) -> bool:
    """Tell whether an expression is true or false, whatever its columns hold."""
    match node := node and unwrapped(node):
        case ast.Call(func=ast.Name(id="ifelse" | "if_else"), args=[_, yes, no]):
            return is_condition(yes) and is_condition(no)
        case ast.Name(id=name) | ast.Call(func=ast.Name(id=name)):
            return name in ("TRUE", "FALSE", "T", "F", "xor", "as.logical")
        case ast.UnaryOp(op=op) | ast.BinOp(op=op):
            return isinstance(op, ast.Not | ast.Invert | ast.BitAnd | ast.BitOr)
    return isinstance(node, ast.Compare | ast.BoolOp)


def quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name}`"


def mentioned(*sources: object) -> tuple[list[str], list[str]]:
    """Return the names in formulas or arguments that may be columns, and those inside C(...).

    This needs no table, since a file's header is found by these names.
    """
    names, factors = [], []
    for source in sources:
        if not isinstance(source, str) or len(source) > limits.FORMULA_LENGTH:
            continue
        before = ""
        for match in _LEXEME.finditer(source):
            word = match["word"] or ""
            reserved = match["next"] or word in _KEYWORDS or canonical(word) in CONSTANTS
            if word in ("T", "F") and not source[: match.start()].rstrip().endswith((",", "=")):
                reserved = match["next"]  # only as a value is it likelier a truth than a column
            if name := match["quoted"] or (not reserved and word):
                names.append(name)
                if before in FACTORS and _ARGUMENT_END.match(source, match.end()):
                    factors.append(name)
            before = canonical(word) if match["next"] == "(" else ""
    return names, factors


def parse(source: str, columns: Collection[str]) -> Expression:
    if len(source) > limits.FORMULA_LENGTH:
        raise InputError(f"An expression may have {limits.FORMULA_LENGTH:,} characters at most.")
    aliases: dict[str, str] = {}
    spellings: dict[str, str] = {}

    def rename(match: re.Match[str]) -> str:
        """Replace a name by an alias, so that it may have dots or be one of Python's keywords."""
        word, quoted = match["word"], match["quoted"]
        if match["literal"] or (word == "in" and source[match.end() :].startswith("%")):
            return match[0]
        if match["next"] == "=":
            return word.replace(".", "_")
        alias = f"_{len(spellings)}"
        if quoted is not None or (word in columns and not match["next"]):
            name = word if quoted is None else quoted
            if name not in columns:
                raise unknown("column", name, columns)
            aliases[alias] = name
            spellings[alias] = name if name.isidentifier() else match[0]
        elif word in _KEYWORDS:
            return word
        elif canonical(word) in (FUNCTION_NAMES if match["next"] else CONSTANTS):
            spellings[alias] = word
        elif re.fullmatch(r"[0-9]+L", word):  # R's integers
            return word[:-1]
        elif match["next"]:
            raise unknown("formula function", word, FUNCTION_NAMES, most=100)
        else:
            raise unknown("column", word, columns)
        return alias

    tree = _checked(_LEXEME.sub(rename, source), source)
    text = _ALIAS.sub(lambda match: spellings.get(match[1], match[0]), ast.unparse(tree))
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id not in aliases:
            node.id = canonical(spellings.get(node.id, node.id))
    expression = Expression(text, tree, aliases)
    return Expression.column(expression.columns[0]) if expression.is_column else expression


def _checked(code: str, source: str) -> ast.expr:
    too_deep = InputError(
        f"{shown(source)} nests more than {limits.NESTING} operations. "
        "Compute it as a column first."
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(to_python(code), mode="eval").body
    except (RecursionError, MemoryError):
        raise too_deep from None
    except (SyntaxError, ValueError):
        raise InputError(
            f"{shown(source)} is not a valid expression. "
            "Check its brackets, and put a name with spaces or symbols in `backticks`."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(limits.NESTING):
        for node in level:
            _check(node, source)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise too_deep


def _check(node: ast.AST, source: str) -> None:
    match node:
        case ast.Call(func=function) if not isinstance(function, ast.Name):
            allowed = False
        case ast.Constant(value=value):
            allowed = value is None or isinstance(value, str | int | float)
        case ast.keyword(arg=name):
            allowed = name is not None and not name.startswith("_")
        case ast.Dict(keys=keys):
            allowed = None not in keys
        case _:
            allowed = isinstance(node, _SYNTAX)
    if not allowed:
        raise InputError(
            f"{shown(source)} uses Python syntax that a formula does not allow "
            f"({type(node).__name__}). Compute it as a column first."
        )
