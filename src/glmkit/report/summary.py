"""A fit's summary, as plain text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
from rich.cells import cell_len

from glmkit.errors import counted, printable, shown
from glmkit.families.variance import VarianceFamily
from glmkit.model.estimate import Estimate
from glmkit.report.notes import notes

_WIDTH = 88


@dataclass(frozen=True, eq=False)
class Summary:
    estimate: Estimate
    table: pd.DataFrame
    null_deviance: Callable[[], float]  # it takes another fit
    loglik: float
    aic: float
    bic: float

    def __str__(self) -> str:
        wrap = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
        sections = [
            _aligned(list(self._heading()), "<<"),
            _aligned(list(self._coefficients()), "<>>>>>>"),
            _aligned(list(self._statistics()), "<><"),
            *(wrap.fill(printable(note)) for note in notes(self.estimate)),
        ]
        return "\n\n".join(sections)

    def _heading(self) -> Iterator[Sequence[str]]:
        estimate, spec = self.estimate, self.estimate.spec
        yield "Formula", " ".join(spec.formula.text.split())
        yield "Family", f"{estimate.family.name}, {estimate.family.link.name} link"
        if estimate.event:
            other, event = map(shown, estimate.event)
            response = spec.formula.responses[0].text
            yield "Models", f"the probability that {response} is {event} rather than {other}"
        if estimate.family.classes:
            yield (
                "Classes",
                (" < " if estimate.family.response == "ordered" else ", ").join(
                    map(str, estimate.family.classes)
                ),
            )
        for formula, meaning in {
            p.formula: p.meaning for p in estimate.predictors.roles if p.meaning
        }.items():
            if formula == "mean":
                yield "Models", meaning
            elif formula:
                text = spec.submodels[formula].text if formula in spec.submodels else "~ 1"
                yield formula.capitalize(), f"{' '.join(text.split())}, for the {meaning}"
        for role in ("trials", "weights", "frequency"):
            if expression := getattr(spec, role):
                yield role.capitalize(), expression.text
        if spec.offsets:
            yield "Offset", " + ".join(offset.text for offset in spec.offsets)
        yield "Rows", f"{estimate.nobs:,}" + (", counting frequencies" if spec.frequency else "")
        if estimate.dropped.total:
            yield "Dropped", f"{counted(estimate.dropped.total)}: {estimate.dropped}"

    def _coefficients(self) -> Iterator[Sequence[str]]:
        letter = "t" if self.estimate.family.free_dispersion else "z"
        yield "", "estimate", "se", letter, "p", "2.5%", "97.5%"
        rows = zip(self.table.itertuples(name=None), self.estimate.aliased, strict=True)
        for (name, b, se, statistic, p, lower, upper), aliased in rows:
            if aliased or not math.isfinite(b):
                yield name, "aliased" if aliased else "+/-inf" if math.isnan(b) else f"{b:+}"
            elif math.isnan(statistic):
                yield name, _number(b), _number(se)
            else:
                ratio = f"{statistic:.2f}" if abs(statistic) < 1e6 else f"{statistic:.2e}"
                yield name, _number(b), _number(se), ratio, _p(p), _number(lower), _number(upper)

    def _statistics(self) -> Iterator[Sequence[str]]:
        estimate, family = self.estimate, self.estimate.family
        if constant := family.constant:
            how = "estimated" if constant.estimated else "fixed"
            se = "" if constant.se is None else f", with standard error {_number(constant.se)}"
            yield (
                constant.name if constant.name == "df" else constant.name.capitalize(),
                _number(constant.value),
                how + se,
            )
        if isinstance(
            family, VarianceFamily
        ):  # for the rest a deviance only repeats the likelihood
            null_df = estimate.nobs - estimate.predictors.designs["mean"].intercept
            yield (
                "Deviance",
                _total(estimate.deviance),
                f"on {estimate.df_resid:,} degrees of freedom",
            )
            yield "Null deviance", _total(self.null_deviance()), f"on {null_df:,}"
            if family.free_dispersion:
                yield "Dispersion", _number(estimate.dispersion), "from Pearson residuals"
            elif not constant:
                yield "Dispersion", "1", "fixed by the family"
        if family.quasi:
            yield "Log-likelihood", "none", "a quasi family has no likelihood, AIC or BIC"
        else:
            yield "Log-likelihood", _total(self.loglik)
            yield "AIC", _total(self.aic)
            yield "BIC", _total(self.bic)


def _number(x: float) -> str:
    if math.isnan(x):
        return "-"
    return f"{x:.0f}" if 999.95 <= abs(x) < 1e8 else f"{x:#.4g}"


def _total(x: float) -> str:
    return f"{x:,.2f}" if 10 <= abs(x) < 1e12 else _number(x)


def _p(p: float) -> str:
    return "<1e-16" if p < 1e-16 else f"{p:.1e}" if p < 1e-3 else f"{p:.3f}"


def _aligned(rows: list[Sequence[str]], sides: str) -> str:
    """Pad by the cells that a terminal gives each character, two for Chinese."""
    rows = [[printable(text) for text in row] for row in rows]
    widths = [
        max((cell_len(row[k]) for row in rows if k < len(row)), default=0)
        for k in range(len(sides))
    ]

    def padded(text: str, width: int, side: str) -> str:
        room = " " * (width - cell_len(text))
        return text + room if side == "<" else room + text

    return "\n".join("  ".join(map(padded, row, widths, sides)).rstrip() for row in rows)
