"""The options that describe a file and a model, which the commands share."""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import glmkit as gk
from glmkit.errors import shown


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
    exposure: str | None = None
    """Such as years at risk, whose log is an offset. Rows with none are dropped."""
    dispersion: str | None = None
    """A formula such as "~ age" for the dispersion."""
    zeros: str | None = None
    """A formula for the zeros of a zero-inflated or hurdle family."""
    parameters: str | None = None
    """The unknowns of a curve, with any starting values, such as a=0.9,b,c."""

    def arguments(self) -> dict[str, Any]:
        """Return these as arguments of `glm`."""
        if self.parameters is None:
            return vars(self)
        pairs = (each.partition("=") for each in self.parameters.split(","))
        starts = {name.strip(): number(start or None) for name, _, start in pairs}
        return vars(self) | {"parameters": starts}


@Parameter(name="*", group="The model")
@dataclass(frozen=True, kw_only=True)
class FamilyOptions:
    family: str = "gaussian"
    """
    gaussian, binomial, poisson, gamma, exponential, inverse_gaussian, quasipoisson,
    quasibinomial, beta_binomial, negative_binomial, negative_binomial_1, tweedie, beta,
    ordered_beta, student_t, multinomial, ordinal, dirichlet, zero_inflated_poisson,
    zero_inflated_negative_binomial, hurdle_poisson, hurdle_negative_binomial, hurdle_gamma,
    hurdle_lognormal or weibull.
    """
    link: str | None = None
    """
    identity, log, logit, probit, cloglog, loglog, cauchit, inverse, inverse_squared, sqrt or
    power. Each family has a default.
    """
    exponent: float | None = None
    """The exponent of the power link."""
    theta: str | None = None
    """The shape of a negative binomial family; estimated if left out."""
    power: str | None = None
    """The variance power of the Tweedie family; estimated if left out."""
    df: str | None = None
    """The Student t family's degrees of freedom, or "estimate"; 4 if left out."""
    shape: str | None = None
    """The shape of the Weibull family; estimated if left out."""
    levels: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """The classes in order, split by commas, such as low,mid,high."""
    reference: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """The class that a multinomial fit compares the others with."""

    def arguments(self) -> dict[str, Any]:
        """Return the `family` and `link` arguments of `glm`."""
        if self.exponent is not None and self.link is None:
            raise gk.InputError("--exponent belongs to the power link. Add --link power.")
        constants = {
            "theta": number(self.theta),
            "power": number(self.power),
            "df": number(self.df),
            "shape": number(self.shape),
            "levels": self.levels and [name.strip() for name in next(csv.reader([self.levels]))],
            "reference": self.reference,
        }
        given = {name: x for name, x in constants.items() if x is not None}
        link = None if self.link is None else gk.link(self.link, exponent=self.exponent)
        return {"family": gk.family(self.family, **given), "link": link}


@Parameter(name="*", group="The model")
@dataclass(frozen=True, kw_only=True)
class BoundOptions:
    bounds: list[str] | None = None
    """A coefficient's limits, as in age=0:1, age=0: or, to fix it, age=1. Give it once for each."""

    def arguments(self) -> dict[str, Any]:
        """Return the `bounds` argument of `glm`."""
        found = {}
        for text in self.bounds or ():
            name, _, pair = text.rpartition("=")
            ends = [number(end.strip() or None) for end in pair.split(":")]
            if not name or name[-1] in "<>" or len(ends) > 2 or str in map(type, ends) or not pair:
                raise gk.InputError(
                    f"--bounds takes NAME=LOW:HIGH, not {shown(text)}. Leave a limit out for none, "
                    "as in age=0: or age=:1."
                )
            found[name.strip()] = ends[0], ends[-1]
        return {"bounds": found or None}


@Parameter(name="*", group="Surveys")
@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    survey_weights: str | None = None
    """How many of the population each row stands for, on any scale."""
    survey_strata: str | None = None
    """The column of the strata, which were sampled separately."""
    survey_cluster: str | None = None
    """The column of the units that were sampled first, such as schools."""

    def arguments(self) -> dict[str, Any]:
        """Return the `survey` argument of `glm`."""
        given = {k.removeprefix("survey_"): x for k, x in vars(self).items() if x is not None}
        return {"survey": given or None}


@Parameter(name="*", group="Censoring and truncation")
@dataclass(frozen=True, kw_only=True)
class Limits:
    censored_left: str | None = None
    """A condition under which the response is only known to be at most its value."""
    censored_right: str | None = None
    """A condition, such as "status == 0", under which it is only known to be at least that."""
    censored_upper: str | None = None
    """A column such that the response is only known to lie between its value and that."""
    truncated_left: str | None = None
    """A number or a column. Only responses above it could be in the data."""
    truncated_right: str | None = None
    """A number or a column. No response above it could be in the data."""

    def arguments(self) -> dict[str, Any]:
        """Return whichever of the `censored` and `truncated` arguments of `glm` are given."""
        found: dict[str, Any] = {}
        for option, value in vars(self).items():
            argument, key = option.split("_")
            if value is not None:
                found.setdefault(argument, {})[key] = number(value)
        return found


@Parameter(name="*", group="Random effects")
@dataclass(frozen=True, kw_only=True)
class Integration:
    reml: Annotated[bool | None, Parameter(negative="--no-reml")] = None
    """Whether to maximise the restricted likelihood, as is the default for a normal response."""
    quadrature: int | None = None
    """The points for a lone scalar effect, with 1 for Laplace; as many as needed if left out."""

    def arguments(self) -> dict[str, Any]:
        return vars(self)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of every command that fits a model, whoever chooses its family."""

    inputs: Inputs = Inputs()
    bounded: BoundOptions = BoundOptions()
    survey: SurveyOptions = SurveyOptions()
    limits: Limits = Limits()
    integration: Integration = Integration()

    def arguments(self) -> dict[str, Any]:
        """Return them all as arguments of `glm`."""
        return {k: x for group in vars(self).values() for k, x in group.arguments().items()}


@Parameter(name="*", group="Penalties")
@dataclass(frozen=True, kw_only=True)
class Penalty:
    penalty: Literal["firth", "lasso", "ridge", "elastic_net"] | None = None
    """Firth's keeps estimates finite under separation; the others shrink them."""
    alpha: str | None = None
    """The strength of the shrinkage, or "cv" to cross-validate it, as happens if left out."""
    l1_ratio: float | None = None
    """The lasso's share of an elastic net; 0.5 if left out."""
    no_standardize: bool = False
    """Penalize the coefficients in their own units."""
    terms: list[str] | None = None
    """A term to penalize, leaving the others free. Give it once for each."""
    folds: int | str | None = None
    """For cross-validation: how many, or a column whose values are the folds; 10 if left out."""
    seed: int | None = None
    """Fixes the folds; 0 if left out."""
    rule: Literal["min", "1se"] | None = None
    """Choose the least held-out deviance, or the strongest penalty within one standard error."""

    def argument(self) -> Any:
        """Return the `penalty` argument of `glm`."""
        given = {
            k: x
            for k, x in vars(self).items()
            if k != "penalty" and x is not None and x is not False
        }
        takes = {"lasso": 1.0, "ridge": 0.0, "elastic_net": 0.5}
        for name in given:
            if self.penalty not in takes or (name == "l1_ratio" and self.penalty != "elastic_net"):
                kinds = "elastic_net" if name == "l1_ratio" else "lasso, ridge or elastic_net"
                raise gk.InputError(f"--{name.replace('_', '-')} goes with --penalty {kinds}.")
        if self.penalty not in takes:
            return self.penalty
        given["alpha"] = number(self.alpha or "cv")
        given["standardize"] = not given.pop("no_standardize", False)
        return gk.ElasticNet(**{"l1_ratio": takes[self.penalty], **given})


@Parameter(name="*", group="Inference")
@dataclass(frozen=True, kw_only=True)
class Errors:
    robust: str | None = None
    """Robust standard errors: HC0, HC1, HC2 or HC3."""
    cluster: list[str] | None = None
    """A column to cluster the errors by. Give it twice for two-way clusters."""
    newey_west: str | None = None
    """The time column for Newey-West errors."""
    lags: int | None = None
    """The lags of Newey-West errors; set by the number of times if left out."""

    def applied(self, fit: gk.Fit) -> gk.Fit:
        if self == Errors():
            return fit
        if self.lags is not None and self.newey_west is None:
            raise gk.InputError("--lags belongs to Newey-West errors. Add --newey-west COLUMN.")
        return fit.robust(self.robust, cluster=self.cluster, time=self.newey_west, lags=self.lags)


@Parameter(name="*", group="Inference")
@dataclass(frozen=True, kw_only=True)
class Shown:
    profile: bool = False
    """Give profile-likelihood intervals."""
    anova: bool = False
    """Add a type II test of each term."""
    exponentiate: bool = False
    """Give odds, rate or mean ratios."""
    level: float = 0.95
    """The intervals' coverage."""


@Parameter(name="*", group="Saving")
@dataclass(frozen=True, kw_only=True)
class Saving:
    save: Path | None = None
    """Also write the model to this file, for glmkit predict."""
    keep_rows: bool = False
    """Keep in it what gives back single rows, so that every prediction and interval is exact."""

    def __post_init__(self) -> None:
        if self.keep_rows and not self.save:
            raise gk.InputError("--keep-rows belongs to a model file. Add --save FILE.")

    def write(self, fit: gk.Fit) -> None:
        if self.save:
            fit.save(self.save, keep_rows=self.keep_rows)


def number(text: str | None) -> float | str | None:
    """Convert a numeral, and leave other words, such as "estimate", for the library to judge."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
