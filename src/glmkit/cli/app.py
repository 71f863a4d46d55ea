"""Commands and their options. The library is imported only once a command runs."""

from __future__ import annotations

import csv
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, CycloptsError, Parameter

import glmkit as gk
from glmkit.errors import printable

app = App(
    name="glmkit",
    help="Generalized linear models from a formula.",
    version=gk.__version__,
    default_parameter=Parameter(negative=()),
    help_format="plaintext",
    result_action="return_value",
)


@app.command
def fit(
    data: Path,
    formula: str,
    /,
    *,
    family: str = "gaussian",
    link: str | None = None,
    exponent: float | None = None,
    weights: str | None = None,
    frequency: str | None = None,
    trials: str | None = None,
    offset: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    dispersion: str | None = None,
    zeros: str | None = None,
    theta: str | None = None,
    power: str | None = None,
    df: str | None = None,
    levels: str | None = None,
    reference: str | None = None,
    json: bool = False,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    na: Literal["missing", "label"] | None = None,
) -> None:
    """Fit a model and print its summary.

    Example: glmkit fit claims.csv "claims ~ age + region" --family poisson --offset "log(years)"

    Args:
        data: A CSV, TSV or Parquet file.
        formula: The response and the terms, in quotes.
        family: gaussian, binomial, poisson, gamma, exponential, inverse_gaussian, quasipoisson,
            quasibinomial, negative_binomial, tweedie, beta, student_t, multinomial, ordinal,
            dirichlet, zero_inflated_poisson, zero_inflated_negative_binomial, hurdle_poisson or
            hurdle_negative_binomial.
        link: identity, log, logit, probit, cloglog, loglog, cauchit, inverse, inverse_squared,
            sqrt or power. Each family has a default.
        exponent: Of the power link.
        weights: Prior weights, as a column or an expression over columns.
        frequency: How many times each row occurred.
        trials: The trials in which a binomial response counts successes.
        offset: Added to the linear predictor.
        dispersion: A formula such as "~ age" for the dispersion.
        zeros: A formula for the zeros of a zero-inflated or hurdle family.
        theta: Of a negative binomial family; estimated if left out.
        power: Of the Tweedie family; estimated if left out.
        df: Of the Student t family, as a number or "estimate"; 4 if left out.
        levels: The classes in order, split by commas, such as low,mid,high.
        reference: The class that a multinomial fit compares the others with.
        json: Print one JSON object instead of the summary.
        encoding: Of a text file that is not UTF-8, such as gbk or cp1252.
        decimal: The decimal mark, where numbers such as 1,234 leave it unclear.
        na: What NA means in a column of text.
    """
    from glmkit.tables.delimited import TextOptions
    from glmkit.tables.frames import open_file

    if exponent is not None and link is None:
        raise gk.InputError("--exponent belongs to the power link. Add --link power.")
    constants = {
        "theta": _number(theta),
        "power": _number(power),
        "df": _number(df),
        "levels": levels and [name.strip() for name in next(csv.reader([levels]))],
        "reference": reference,
    }
    result = gk.glm(
        formula,
        open_file(data, TextOptions(encoding, decimal, na)),
        gk.family(family, **{name: x for name, x in constants.items() if x is not None}),
        None if link is None else gk.link(link, exponent=exponent),
        weights=weights,
        frequency=frequency,
        trials=trials,
        offset=offset,
        dispersion=dispersion,
        zeros=zeros,
    )
    print(result.to_json() if json else result)


@app.command
def demo() -> None:
    """Fit visits to a doctor in the RAND Health Insurance Experiment."""
    formula = "visits ~ C(coinsurance) + deductible + limitation + diseases + health"
    with resources.as_file(resources.files("glmkit.cli") / "data/randhie.csv.gz") as path:
        result = gk.glm(formula, path, family="quasipoisson")
    ratio = result.table(exponentiate=True).loc["C(coinsurance)[T.95]"]
    print(
        "Yearly visits to a doctor, by the percentage of costs that people were assigned to pay.",
        "Data: RAND Health Insurance Experiment (public domain), from Cameron and Trivedi (2005).",
        "",
        result,
        "",
        f"People who paid 95% made {ratio['estimate']:.2f} times the visits of those with free "
        f"care ({ratio['lower']:.2f} to {ratio['upper']:.2f}).",
        f"The counts vary {result.dispersion:.1f} times as much as a Poisson model allows, hence "
        "the quasi family.",
        sep="\n",
    )


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0, 2 for bad input, and 1 for anything else."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names the terminal cannot encode
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", gk.GlmkitWarning)
            app(arguments, exit_on_error=False, print_error=False)
            sys.stdout.flush()
    except (gk.InputError, CycloptsError, gk.ConvergenceError) as error:
        _tell("error", error)
        return 1 if isinstance(error, gk.ConvergenceError) else 2
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    for warning in caught:
        _tell("warning", warning.message)
    return 0


def _number(text: str | None) -> float | str | None:
    """Other words, such as "estimate", are for the family to judge."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _tell(kind: str, message: object) -> None:
    print(f"glmkit: {kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)
