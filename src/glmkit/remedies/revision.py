"""Changes to a model, and the arguments of `refit` that make any set of them."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from glmkit.design.expression import Expression, quoted
from glmkit.design.formula import Term
from glmkit.design.smooth_terms import is_smooth
from glmkit.families import registry
from glmkit.model.specification import Specification
from glmkit.selection.candidates import Option

USUAL_K = 10
_ESTIMATED = {"student_t": "df", "tweedie": "power"}  # constants that are fixed by default

Kind: TypeAlias = Literal[
    "family", "log", "smooth", "basis", "interaction", "offset", "random", "dispersion", "zeros",
    "robust",
]  # fmt: skip


class Subject(NamedTuple):
    """What a change is about. A later change to the same subject replaces an earlier one."""

    kind: Kind
    variables: Term = ()


class Interaction(NamedTuple):
    """A product, or else a smooth of the first variables that is `by` any factor after them."""

    smoothed: int = 0  # how many variables
    k: int | None = None


# By kind: an Option; the function's name; k; k; an Interaction; True; the slopes; whether it is a
# smooth, for both sub-models; and the arguments of `robust`.
Changes: TypeAlias = Mapping[Subject, Any]


@dataclass(frozen=True)
class Edit:
    """A call of `refit`, and then any of `robust`."""

    formula: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    robust: dict[str, str] | None = None

    @property
    def text(self) -> str:
        """The calls as Python, on a fit that is named `fit`."""
        refit = [*([_literal(self.formula)] if self.formula else []), *_written(self.arguments)]
        calls = [f"refit({', '.join(refit)})"] if refit else []
        calls += [] if self.robust is None else [f"robust({', '.join(_written(self.robust))})"]
        return ".".join(["fit", *calls])

    @property
    def resolved(self) -> dict[str, Any]:
        """The arguments, with a family whose constant is to be estimated made so."""
        if constant := _ESTIMATED.get(name := self.arguments.get("family", "")):
            return self.arguments | {"family": registry.family(name, **{constant: "estimate"})}
        return self.arguments


@dataclass(frozen=True, eq=False)
class Revision:
    """Some changes to the model that a specification describes."""

    spec: Specification
    has_link: bool  # whether the user named one, which `refit` would keep
    changes: Changes = field(default_factory=dict)

    def with_(self, changes: Changes) -> Revision:
        """Return the revision after further changes, of which None undoes one."""
        merged = {**self.changes, **changes}
        return replace(self, changes={k: value for k, value in merged.items() if value is not None})

    def get(self, kind: Kind, *variables: Expression) -> Any:
        return self.changes.get(Subject(kind, variables))

    def of_kind(self, kind: Kind) -> Iterator[tuple[Term, Any]]:
        return ((s.variables, value) for s, value in self.changes.items() if s.kind == kind)

    @property
    def edit(self) -> Edit:
        option, arguments = self.get("family"), self._submodels()
        left = "."
        if option:
            response = self.spec.left.response.code if self.spec.left else "."
            left = f"{option.transform}({response})" if option.transform else response
            arguments = self._family_arguments(option) | arguments
        right = " ".join([".", *self._terms(), *self._random_terms()])
        formula = None if (left, right) == (".", ".") else f"{left} ~ {right}"
        return Edit(formula, arguments, self.get("robust"))

    def described(self, subject: Subject) -> str:
        """Return one of the changes in a few words."""
        value, variables = self.changes[subject], subject.variables
        match subject.kind:
            case "family":
                left = self.spec.left.response if self.spec.left else self.spec.formula.responses[0]
                words = [f"{value.transform}({left.code})"] if value.transform else []
                words += [value.family] + [f"{value.link} link"] * bool(value.link)
                return ", ".join(words + [f"{value.submodel} by all terms"] * bool(value.submodel))
            case "log":
                return self._code(*variables)
            case "smooth":
                return self._smooth(variables, value)
            case "basis":
                return _with_k(variables[0], value)
            case "interaction":
                return self._interaction(variables, value)
            case "offset":
                return f"{variables[0].text} as a term"
            case "random":
                return self._random(variables[0], value)
            case "robust":
                return f"robust({', '.join(_written(value))})"
        return f"{subject.kind} by {self._in_submodel(variables[0], value)}"

    def _family_arguments(self, option: Option) -> dict[str, Any]:
        family, link = registry.family(option.family), option.link
        found: dict[str, Any] = {"family": option.family}
        if link or self.has_link:
            found["link"] = link or family.default_link
        if option.submodel:
            terms = (self._product(term) for term in self.spec.formula.terms if not is_smooth(term))
            found[option.submodel] = f"~ {' + '.join(filter(None, terms)) or 1}"
        return found

    def _submodels(self) -> dict[str, str]:
        option, found = self.get("family"), {}
        for kind in ("dispersion", "zeros"):
            if terms := [self._in_submodel(x, value) for (x,), value in self.of_kind(kind)]:
                start = ["."] if kind in self.spec.submodels else []
                if option and option.submodel == kind:
                    start = [self._family_arguments(option)[kind].removeprefix("~ ")]
                found[kind] = "~ " + " + ".join(start + terms)
        return found

    def _terms(self) -> list[str]:
        """Return the signed terms that take the user's formula to this one."""
        old = [term for term in self.spec.formula.terms if term]
        products = [term for term in old if len(term) > 1 and not is_smooth(term)]
        products += [each for each, form in self.of_kind("interaction") if not form.smoothed]
        removed, added = [], []
        for term in old:
            written = term[0].code if is_smooth(term) else ":".join(v.code for v in term)
            if is_smooth(term):
                new = _with_k(term[0], k) if (k := self.get("basis", term[0])) else written
            elif self.get("smooth", *term) and not any(term[0] in each for each in products):
                new = ""  # the smooth has its line
            else:
                new = self._product(term)
            if new != written:
                removed.append(written)
                added += [new] if new else []
        added += [self._smooth(each, k) for each, k in self.of_kind("smooth")]
        added += [self._interaction(each, form) for each, form in self.of_kind("interaction")]
        added += [_as_term(offset) for (offset,), _ in self.of_kind("offset")]
        return [*(f"- {term}" for term in removed), *(f"+ {term}" for term in added)]

    def _random_terms(self) -> list[str]:
        return [f"+ {self._random(group, slopes)}" for (group,), slopes in self.of_kind("random")]

    def _code(self, variable: Expression) -> str:
        log = self.get("log", variable)
        return f"{log}({variable.code})" if log else variable.code

    def _product(self, term: Term) -> str:
        return ":".join(map(self._code, term))

    def _smooth(self, variables: Term, k: int | None, by: Term = ()) -> str:
        arguments = [*map(self._code, variables), *(f"by={factor.code}" for factor in by)]
        usual = k is None or (k == USUAL_K and len(variables) == 1)
        return (
            f"{'te' if variables[1:] else 's'}({', '.join(arguments + [f'k={k}'] * (not usual))})"
        )

    def _interaction(self, variables: Term, form: Interaction) -> str:
        if form.smoothed:
            return self._smooth(variables[: form.smoothed], form.k, variables[form.smoothed :])
        return (
            self._product(variables)
            if len(variables) == 2
            else "*".join(map(self._code, variables))
        )

    def _random(self, group: Expression, slopes: Term) -> str:
        effects = [*map(self._code, slopes)]
        if any(term.group == (group,) for term in self.spec.formula.random):
            effects.insert(0, "0")
        return f"({' + '.join(effects) or 1}|{group.code})"

    def _in_submodel(self, variable: Expression, smooth: bool) -> str:
        return self._smooth((variable,), None) if smooth else self._code(variable)


def _as_term(offset: Expression) -> str:
    if offset.is_column:
        return quoted(offset.text)
    return offset.part(offset.tree).text


def _with_k(smooth: Expression, k: int) -> str:
    call = smooth.tree
    assert isinstance(call, ast.Call)
    others = [named for named in call.keywords if named.arg != "k"]
    return smooth.part(
        ast.Call(call.func, call.args, [*others, ast.keyword("k", ast.Constant(k))])
    ).text


def _written(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        if name == "family" and (constant := _ESTIMATED.get(value)):
            yield f'family=gk.family("{value}", {constant}="estimate")'
        else:
            yield f"{name}={_literal(value)}"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
