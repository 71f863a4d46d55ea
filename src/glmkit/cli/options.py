"""The options that describe a file and a model, which the commands share."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import glmkit as gk

if TYPE_CHECKING:
    from glmkit.tables.frames import Table


@Parameter(name="*", group="Reading the file")
@dataclass(frozen=True, kw_only=True)
class File:
    encoding: str | None = None
    """Of a text file that is not UTF-8, such as gbk or cp1252."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where numbers such as 1,234 leave it unclear."""
    na: Literal["missing", "label"] | None = None
    """What NA means in a column of text."""

    def open(self, path: Path) -> Table:
        from glmkit.tables.delimited import TextOptions
        from glmkit.tables.frames import open_file

        return open_file(path, TextOptions(self.encoding, self.decimal, self.na))


@Parameter(name="*", group="The model")
@dataclass(frozen=True, kw_only=True)
class Inputs:
    weights: str | None = None
    """Prior weights, as a column or an expression over columns."""
    frequency: str | None = None
    """How many times each row occurred."""
    trials: str | None = None
    """The trials in which a binomial response counts successes."""
    offset: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """Added to the linear predictor."""
    dispersion: str | None = None
    """A formula such as "~ age" for the dispersion."""
    zeros: str | None = None
    """A formula for the zeros of a zero-inflated or hurdle family."""


@Parameter(name="*", group="The model")
@dataclass(frozen=True, kw_only=True)
class Law:
    family: str = "gaussian"
    """
    gaussian, binomial, poisson, gamma, exponential, inverse_gaussian, quasipoisson,
    quasibinomial, negative_binomial, tweedie, beta, student_t, multinomial, ordinal, dirichlet,
    zero_inflated_poisson, zero_inflated_negative_binomial, hurdle_poisson or
    hurdle_negative_binomial.
    """
    link: str | None = None
    """
    identity, log, logit, probit, cloglog, loglog, cauchit, inverse, inverse_squared, sqrt or
    power. Each family has a default.
    """
    exponent: float | None = None
    """Of the power link."""
    theta: str | None = None
    """Of a negative binomial family; estimated if left out."""
    power: str | None = None
    """Of the Tweedie family; estimated if left out."""
    df: str | None = None
    """Of the Student t family, as a number or "estimate"; 4 if left out."""
    levels: str | None = None
    """The classes in order, split by commas, such as low,mid,high."""
    reference: str | None = None
    """The class that a multinomial fit compares the others with."""

    def arguments(self) -> dict[str, Any]:
        """Those of `glm`."""
        if self.exponent is not None and self.link is None:
            raise gk.InputError("--exponent belongs to the power link. Add --link power.")
        constants = {
            "theta": number(self.theta),
            "power": number(self.power),
            "df": number(self.df),
            "levels": self.levels and [name.strip() for name in next(csv.reader([self.levels]))],
            "reference": self.reference,
        }
        given = {name: x for name, x in constants.items() if x is not None}
        link = None if self.link is None else gk.link(self.link, exponent=self.exponent)
        return {"family": gk.family(self.family, **given), "link": link}


def number(text: str | None) -> float | str | None:
    """Other words, such as "estimate", are for the library to judge."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
