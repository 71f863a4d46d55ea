"""The way in to generative classifiers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmkit.api.arguments import ModelArguments
from glmkit.api.predict import labelled, new_table
from glmkit.api.rowwise import over
from glmkit.api.warn import warn_user
from glmkit.design import gaps
from glmkit.design.columns import Columns, Numbers
from glmkit.design.evaluate import Evaluator
from glmkit.errors import (
    InputError,
    PredictionWarning,
    SeparationWarning,
    counted,
    listed,
    shown,
    unknown,
)
from glmkit.expfam.inputs import floats, number
from glmkit.families.registry import family
from glmkit.model.codes import code_columns, with_codes
from glmkit.model.estimation import model_frame_on
from glmkit.model.frame import ModelFrame, columns_of
from glmkit.model.generative import Classifier, Features, fit
from glmkit.model.observations import Observations, observe
from glmkit.model.predictors import LinearPredictors
from glmkit.model.specification import Specification
from glmkit.report import text
from glmkit.tables.base import Table
from glmkit.tables.opening import select
from glmkit.tables.provenance import conventions_of


def generative(
    formula: str,
    data: Any,
    features: str | Mapping[str, str] = "normal",
    *,
    weights: str | float | None = None,
    frequency: str | float | None = None,
    priors: Sequence[float] | Mapping[Any, float] | None = None,
    smoothing: float = 0.0,
    reference: object = None,
) -> GenerativeFit:
    """Fit the features' distribution in each class, in one pass, and classify by Bayes' rule.

    Args:
        formula: The class and the features, such as "species ~ length + width".
        data: Any table that `glm` takes.
        features: "normal", with one covariance for all the classes; "poisson" or "bernoulli",
            independent within a class; or a dict that gives one of those for each term.
        weights: How much each row counts: a column's name, an expression or a number.
        frequency: How many times each row occurred.
        priors: The probability of each class, in order or by name; by default, its share of rows.
        smoothing: Added in each class to a Poisson feature's total, and to a Bernoulli feature's
            counts of ones and of zeros.
        reference: The class that the coefficients compare the others with; the first by default.
    """
    arguments = ModelArguments.of(formula, {"weights": weights, "frequency": frequency})
    table, names = arguments.open(data)
    spec = arguments.parse(family("multinomial", reference=reference), names)
    if spec.offsets or () not in spec.formula.terms:
        raise InputError(
            "Bayes' rule gives each class an intercept and no offset. Remove any offset(), 0 or "
            "- 1 from the formula."
        )
    if spec.random_terms:
        raise InputError(
            "A generative model describes the features in each class, and has no coefficients that "
            'could vary between groups. For random effects, use gk.glm with family="multinomial".'
        )
    if spec.formula.absorbed:
        raise InputError("Bayes' rule absorbs no factors. Move those after the | among the terms.")
    table = with_codes(table, code_columns(spec))
    observed = observe(spec, columns_of(table, spec.columns))
    predictors, raw = LinearPredictors.learn(observed.response.family, spec.terms, observed.fitter)
    rows, classes = (
        model_frame_on(observed, raw, predictors.width, table),
        observed.response.family.classes,
    )
    classifier = fit(
        Features.of(predictors.designs["mean"], features),
        rows.parts,
        len(classes),
        None if priors is None else _priors(priors, classes),
        0.0 if np.array_equal(smoothing, 0) else number(smoothing, "smoothing"),
    )
    result = GenerativeFit(spec, predictors, classifier, rows, observed)
    if note := result._infinite():
        warn_user(note, SeparationWarning)
    return result


def _priors(given: Any, classes: tuple[object, ...]) -> Any:
    by_name = hasattr(given, "keys") and set(given.keys()) == set(classes)
    ordered = [given[k] for k in classes] if by_name else [] if hasattr(given, "keys") else given
    p = floats(ordered, "priors")
    if p.shape != (len(classes),) or not ((p > 0) & (p < np.inf)).all():
        raise InputError(
            f"priors must be a positive number for each of {listed(classes)}, not {shown(given)}."
        )
    return p / p.sum()


@dataclass(frozen=True, eq=False, repr=False)
class GenerativeFit:
    """A classifier from `generative`. It never changes, and printing it gives a summary."""

    _spec: Specification
    _predictors: LinearPredictors
    _classifier: Classifier
    _rows: ModelFrame
    _observed: Observations

    @property
    def classes(self) -> tuple[object, ...]:
        """The reference class, and then the others."""
        return self._observed.response.family.classes

    @property
    def coef(self) -> pd.Series:
        """The softmax coefficients that Bayes' rule implies, named as `multinomial` names them."""
        return pd.Series(self._classifier.coefficients(), self._predictors.names, name="coef")

    @property
    def priors(self) -> pd.Series:
        """Each class's probability before the features are seen."""
        return pd.Series(self._classifier.priors, list(self.classes), name="prior", copy=True)

    @property
    def means(self) -> pd.DataFrame:
        """The mean of each feature, with a row for each class."""
        names = list(self._classifier.features.names)
        return pd.DataFrame(self._classifier.means, list(self.classes), names, copy=True)

    @property
    def nobs(self) -> int:
        """The rows used."""
        return self._observed.nobs

    @property
    def dropped(self) -> int:
        """The rows left out for a missing value or a zero weight."""
        return self._observed.dropped.total

    def predict(self, data: Any = None, what: str = "mean") -> Any:
        """Return each class's probability or, if `what` is "class", the likeliest class.

        There is a row for each row of `data`, or of the fit. It is NaN where an input is missing.
        """
        if what not in ("mean", "class"):
            raise unknown("prediction of", str(what), ("mean", "class"))
        if data is None:
            parts = self._rows.parts.map(lambda part: self._posterior(part.data))
        else:
            assert self._rows.table is not None
            usual, names = conventions_of(self._rows.table), self._spec.predictor_columns
            table = new_table(data, self._spec, self._predictors, usual)
            parts = over(table, names, lambda rows: self._posterior(self._columns(rows)))
        frames, impossible = zip(*parts, strict=True)
        if count := sum(impossible):
            message = f"The prediction is NaN in {counted(count)} that no class could have given."
            warn_user(f"{message} Fit with smoothing=1.", PredictionWarning)
        frame = pd.concat(frames)
        if what == "mean":
            return frame
        p = frame.to_numpy()
        likeliest = np.where(np.isnan(p[:, 0]), np.nan, p.argmax(axis=1))
        return labelled(self.classes, likeliest, frame.index, what)

    def __repr__(self) -> str:
        features, dropped = self._classifier.features, self._observed.dropped
        heading: list[Sequence[str]] = [
            ("Formula", " ".join(self._spec.formula.text.split())),
            ("Features", ", ".join(dict.fromkeys(features.kinds)) or "none"),
            ("Priors", ", ".join(f"{k} {text.number(p)}" for k, p in self.priors.items())),
            ("Models", self._predictors.roles[0].meaning),
            ("Rows", f"{self.nobs:,}"),
        ]
        if dropped.total:
            heading.append(("Dropped", f"{counted(dropped.total)}: {dropped}"))
        table: list[Sequence[str]] = [(str(k), text.number(b)) for k, b in self.coef.items()]
        notes = [self._infinite()]
        if aliased := self._named(np.isnan(self._classifier.up)):
            notes.append(f"Aliased, and so left out: {listed(aliased, 20)}.")
        sections = [text.aligned(heading, "<<"), text.aligned([("", "estimate"), *table], "<>")]
        return "\n\n".join(sections + [text.paragraph(note) for note in notes if note])

    def _posterior(self, columns: Columns) -> tuple[pd.DataFrame, int]:
        """Return each class's probability, and how many rows no class could have given."""
        variables = self._predictors.designs["mean"].variables
        complete, _ = gaps.complete(columns, gaps.optional_in_all(variables))
        p = np.full((len(columns), len(self.classes)), np.nan)
        if complete.any():
            evaluator = Evaluator(columns.take(complete), self._observed.fitter.state)
            raw, _ = self._predictors.encode(evaluator)
            with np.errstate(invalid="ignore"):
                p[complete] = special.softmax(self._classifier.log_joint(raw, evaluator.data), 1)
        impossible = int(np.isnan(p[complete, 0]).sum())
        return pd.DataFrame(p, columns.index, list(self.classes)), impossible

    def _columns(self, table: Table) -> Columns:
        names = self._spec.predictor_columns
        columns = Columns.of(select(table, names), names)
        for name, new in columns.named.items():
            old = self._observed.fitter.numbers.get(name)
            if isinstance(new, Numbers) and isinstance(old, Numbers) and new.unit != old.unit:
                raise InputError(f"Column {shown(name)} must have the same type as in the fit.")
        return columns

    def _infinite(self) -> str | None:
        if not (names := self._named(np.isinf(self._classifier.up + self._classifier.down))):
            return None
        return (
            f"Some class is never seen with some value of {listed(names, 20)}, and is ruled out "
            "wherever that occurs. For finite coefficients, give smoothing=1."
        )

    def _named(self, by_class: Any) -> list[str]:
        return list(compress(self._classifier.features.names, by_class.any(axis=0)))
