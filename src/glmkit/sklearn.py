"""scikit-learn estimators around `glm`. They need the extra `glmkit[sklearn]`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from glmkit.api.fit import Fit
from glmkit.api.glm import glm
from glmkit.api.refit import SUBMODELS
from glmkit.api.warn import warn_user
from glmkit.arrays import Floats, runs
from glmkit.design.columns import Column, Labels
from glmkit.design.expression import mentioned
from glmkit.design.factors import MISSING, SingleLevel
from glmkit.design.formula import parse_formula
from glmkit.design.formula_edits import sides, without_variable
from glmkit.errors import InputError, PredictionWarning, SeparationWarning, listed, shown, unknown
from glmkit.families import registry
from glmkit.families.base import Family
from glmkit.families.links import Link
from glmkit.model.constraints import Bounds
from glmkit.model.penalty import ElasticNet, PenaltyChoice
from glmkit.model.specification import INPUTS
from glmkit.model.unseen import check_unseen
from glmkit.tables.base import actual_names, in_memory
from glmkit.tables.names import spelled
from glmkit.tables.opening import open_table, select

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.utils import check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ImportError('glmkit.sklearn needs: pip install "glmkit[sklearn]"') from error

_FAINT_RIDGE = ElasticNet(1e-4, l1_ratio=0.0)
_TILE_VALUES = 1 << 14  # that are transposed at a time, and stay in cache
_FOR_GAPS = ("auto", "average", "nan")
_PASSED_ON = (
    *("link", "offset", "exposure", "dispersion", "zeros", "reml", "quadrature"),
    *("bounds", "censored", "truncated", "parameters"),
)


@dataclass(eq=False, repr=False)
class _GLM(BaseEstimator):  # type: ignore[misc]
    formula: str | None = None
    family: str | Family | None = None
    link: str | Link | None = None
    alpha: Any = 0.0
    l1_ratio: float = 1.0
    penalty: PenaltyChoice = None
    offset: str | None = None
    dispersion: str | None = None
    zeros: str | None = None
    reml: bool | None = None
    quadrature: int | None = None
    exposure: str | None = None
    bounds: Bounds | None = None
    censored: Mapping[str, Any] | None = None
    truncated: Mapping[str, Any] | None = None
    parameters: Sequence[str] | Mapping[str, float | None] | None = None
    unseen: str = "average"
    missing: str = "auto"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return X as a frame. A table keeps its types, and an array has columns x0, x1 ..."""
        if hasattr(X, "columns") and (self.formula is not None or self._is_messy(X, reset)):
            table = open_table(validate_data(self, X, reset=reset, skip_check_array=True))
            table = in_memory(table, "scikit-learn", "Use gk.glm.")
            return select(table, table.names).reset_index(drop=True).set_axis(self._inputs, axis=1)
        X = validate_data(self, X, reset=reset, dtype=float, accept_sparse="csr")
        return pd.DataFrame(_by_column(X), columns=pd.Index(self._inputs, dtype=object), copy=False)

    def _is_messy(self, X: Any, reset: bool) -> bool:
        """Tell whether a table has, or in the fit had, more than numbers with no gaps."""
        if reset:
            self._messy = not _is_numeric(X)
        return self._messy or not _is_numeric(X)

    @property
    def _inputs(self) -> list[str]:
        numbered = [f"x{k}" for k in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    @property
    def coef_(self) -> Floats:
        """The slope of each column of X, in their order, as scikit-learn's selectors expect."""
        check_is_fitted(self)
        design, table = self.fit_._estimate.predictors.designs["mean"], _coefficients(self.fit_)
        slopes = np.zeros((len(table), len(inputs := self._inputs)))
        for name, term, coef in zip(design.names, design.owners, table.T, strict=True):
            if len(term) == 1 and term[0].is_column and term[0].text not in design.factors:
                slopes[:, inputs.index(actual_names(inputs, term[0].columns)[0])] = coef
            elif term:
                raise AttributeError(
                    f"There is no coef_, since {shown(name)} is not the slope of one column of X. "
                    "Use fit_.coef, which names each coefficient."
                )
        return slopes if is_classifier(self) else slopes[0]

    def _fitter(self, X: Any, y: Any, weights: Any) -> Callable[..., Fit]:
        """Return `glm` on one table of X, y and the weights, with all but its family given."""
        if self.penalty is not None and self.alpha != 0:
            raise InputError("Give alpha or penalty, but not both.")
        check_unseen(self.unseen)
        if self.missing not in _FOR_GAPS:
            raise unknown("choice of missing", str(self.missing), _FOR_GAPS)
        check_consistent_length(X, y)
        frame = self._frame(X, reset=True)
        left, _, right = ("." if self.formula is None else self.formula).rpartition("~")
        left = left.strip() or _unused("y", frame)
        names = set(mentioned(left)[0])
        if len(names) != 1 or (is_classifier(self) and left.strip("`") not in names):
            raise InputError(f"The left of ~ must name y alone, but is {shown(left)}.")
        data = frame.assign(**{names.pop(): y})
        arguments = {name: x for name in _PASSED_ON if (x := getattr(self, name)) is not None}
        arguments["penalty"] = self.penalty or ElasticNet(self.alpha, self.l1_ratio)
        if weights is not None:
            arguments["weights"] = name = _unused("sample_weight", data)
            data[name] = weights
        return partial(_glm_on_fold, f"{left} ~ {right.strip()}", data, **arguments)

    def _keep(self, fit: Fit) -> None:
        """Keep a fit, and what will stand in for a gap in each column that it needs."""
        spec, self.fit_, self._fills = fit._estimate.spec, fit, {}
        # Held-out rows have no weights, and often pass a fold's range.
        held_out = replace(fit._estimate.unaliased(), ranges={}, spec=replace(spec, weights=None))
        self._held_out = Fit(held_out, None)
        if self.missing == "average" or (self.missing == "auto" and fit._estimate.dropped.missing):
            needed = [name for name in spec.predictor_columns if name not in spec.optional_columns]
            columns = fit._model_frame.parts.only.data.named
            for name, actual in zip(needed, actual_names(self._inputs, needed), strict=True):
                self._fills[actual] = _stand_in(columns[name])

    def _filled(self, frame: pd.DataFrame) -> pd.DataFrame:
        names = [name for name in self._fills if frame[name].hasnans]
        if not names:
            return frame
        warn_user(
            f"Gaps in {listed(names)} were given the average effect. To model them, use "
            "fillna(x, 0) + isna(x) or C(x, missing='level'). For NaN, give missing='nan'.",
            PredictionWarning,
        )
        return frame.assign(**{name: _fill(frame[name], self._fills[name]) for name in names})

    def _mean(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._held_out.predict(self._filled(self._frame(X, reset=False)), unseen=self.unseen)


class GLMRegressor(RegressorMixin, _GLM):  # type: ignore[misc]
    """A generalized linear model for the mean of a number. Once fitted, `fit_` is its `Fit`.

    Args:
        formula: Terms over the columns of X, such as "age + (1 | site)"; all by default.
            A left side names y, and may transform it: "log(cost) ~ age".
        family: As for `glm`, and so are `link`, `penalty`, `offset`, `exposure`, `dispersion`,
            `zeros`, `reml`, `quadrature`, `bounds`, `censored`, `truncated` and `parameters`;
            gaussian by default.
        alpha: With `l1_ratio`, short for `penalty=ElasticNet(alpha, l1_ratio)`.
        unseen: As for `Fit.predict`, but by default a new level gets the average effect.
        missing: What a new row with a gap gets: "average" effects, or "nan". By default it is
            the first if the rows of the fit had gaps too.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, with `sample_weight` as prior weights."""
        y, weights = _targets(y, sample_weight)
        self._keep(self._fitter(X, y.astype(float), weights)(self.family or "gaussian"))
        (self.intercept_,) = _intercepts(self.fit_)
        return self

    def predict(self, X: Any) -> Any:
        """Return the mean of each row."""
        return self._mean(X).to_numpy(copy=True)


class GLMClassifier(ClassifierMixin, _GLM):  # type: ignore[misc]
    """A generalized linear model for classes. Once fitted, `fit_` is its `Fit`.

    The arguments are those of `GLMRegressor`. The family is by default binomial for two classes
    and multinomial for more, and may also be ordinal.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model, with `sample_weight` as prior weights."""
        dtype = getattr(y, "dtype", None)
        y, weights = _targets(y, sample_weight)
        check_classification_targets(y)
        classes = np.unique(y)
        if len(classes if weights is None else np.unique(y[weights != 0])) < 2:
            raise InputError("The rows that count have only one class. Two or more are needed.")
        family = self.family or ("binomial" if len(classes) == 2 else "multinomial")
        response = registry.resolve(family, self.link).response
        if response not in ("binary", "classes", "ordered"):
            raise InputError("The family must be binomial, multinomial or ordinal for classes.")
        if response == "ordered" and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            y = pd.Categorical(y, dtype=dtype)
        else:
            y = pd.Categorical(y, classes, ordered=len(classes) == 2 or y.dtype.kind in "iuf")
        fitter = self._fitter(X, y, weights)
        with warnings.catch_warnings(action="ignore", category=SeparationWarning):
            fit = fitter(family)
        if fit.separated:  # new rows between the classes would have no probability to score
            warn_user(
                "Separation: some coefficient has no finite estimate, so a ridge penalty of "
                f'{_FAINT_RIDGE.alpha} was used. Choose your own with alpha or penalty="firth".',
                SeparationWarning,
            )
            fit = fitter(family, penalty=_FAINT_RIDGE)
        self._keep(fit)
        self.classes_, self.intercept_ = classes, _intercepts(fit)
        return self

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities, with a column for each of `classes_`."""
        p = self._mean(X)
        if isinstance(p, pd.Series):
            return np.column_stack([1 - p.to_numpy(), p])
        return p.reindex(columns=self.classes_, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: Any) -> Any:
        """Return the likeliest class of each row."""
        if np.isnan(p := self.predict_proba(X)).any():
            raise InputError(
                f"The row at position {np.isnan(p).any(axis=1).argmax()} has no class, because an "
                'input is missing or the fit cannot estimate it. Give missing="average" or alpha.'
            )
        return self.classes_[p.argmax(axis=1)]


def _glm_on_fold(formula: str, data: pd.DataFrame, family: Any, **arguments: Any) -> Fit:
    """Call `glm`, leaving out any factor of which these rows have only one level."""
    try:
        return glm(formula, data, family, **arguments)
    except SingleLevel as error:
        if "parameters" in arguments:
            raise
        inputs = [arguments.get(role) for role in INPUTS]
        inputs += [
            x for role in ("censored", "truncated") for x in arguments.get(role, {}).values()
        ]
        reserved = mentioned(*inputs, sides(formula)[0])[0]
        texts = {"formula": formula} | {k: arguments[k] for k in SUBMODELS if k in arguments}
        names = spelled(data.columns.tolist(), mentioned(*texts.values())[0])
        fewer = {
            role: without_variable(
                parse_formula(text, names, reserved, role != "formula"), error.name
            )
            for role, text in texts.items()
        }
        if fewer == texts:  # it is in a random term
            raise
    return _glm_on_fold(data=data, family=family, **arguments | fewer)


def _by_column(X: Any) -> Floats:
    """Return a copy of a matrix in which each column is contiguous."""
    if sparse.issparse(X):
        return X.toarray(order="F")
    if X.flags.f_contiguous:
        return X.copy(order="F")
    out = np.empty(X.shape, order="F")
    for rows in runs(len(X), max(_TILE_VALUES // X.shape[1], 64)):
        out[rows] = X[rows]
    return out


def _is_numeric(X: Any) -> bool:
    """Tell whether a table holds only numbers, with no gaps."""
    if not isinstance(X, pd.DataFrame):
        X = select(table := in_memory(open_table(X), "scikit-learn", "Use gk.glm."), table.names)
    return all(map(pd.api.types.is_numeric_dtype, X.dtypes)) and not X.isna().any(axis=None)


def _stand_in(column: Column) -> Any:
    """Return a number's mean, or else a level that the fit never saw."""
    if isinstance(column, Labels):
        numeric = pd.api.types.is_numeric_dtype(column.levels)
        return column.levels.max() + 1 if numeric else MISSING
    mean = np.nextafter(column.values.mean(), np.inf)  # and so no level, if it codes a factor
    if column.unit is None:
        return mean
    days = pd.Timedelta(seconds=round(86_400 * mean))
    return days if column.unit == "days" else pd.Timestamp(0, unit="s", tz="UTC") + days


def _fill(column: pd.Series, value: Any) -> pd.Series:
    if isinstance(value, pd.Timestamp):
        column = pd.to_datetime(column, utc=True)
    return column.astype(float if isinstance(value, float) else object).fillna(value)


def _targets(y: Any, weights: Any) -> tuple[Any, Any]:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
    if weights is not None:
        weights = check_array(weights, ensure_2d=False, input_name="sample_weight")
        if weights.shape != y.shape or not weights.any():
            raise InputError("sample_weight needs one weight for each row, not all zero.")
    return y, weights


def _coefficients(fit: Fit) -> Floats:
    """Give a row for each predictor of the mean, with 0 for an aliased column."""
    predictors, values = fit._estimate.predictors, fit._estimate.coef
    coef = np.zeros(predictors.parts[-1].stop)
    coef[predictors.shown] = np.where(np.isnan(values), 0.0, values)
    parts = zip(predictors.roles, predictors.parts, strict=True)
    return np.array([coef[part] for role, part in parts if role.formula == "mean"])


def _intercepts(fit: Fit) -> Floats:
    table = _coefficients(fit)
    intercept = fit._estimate.predictors.designs["mean"].intercept
    return table[:, 0] if intercept else np.zeros(len(table))


def _unused(name: str, frame: pd.DataFrame) -> str:
    while name in frame.columns:
        name += "_"
    return name
