"""The model file, as docs/saving.md describes it.

Files of every released version must keep loading. So no key here, and no `type`, may be renamed or
given another meaning, and a new key needs a default and a new version number.
"""

from __future__ import annotations

import math
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

from glmkit.design import limits

VERSION = 2
VALIDATION = ["deviance", "se", "nonzero"]  # what follows alpha in each row of a cross-validation

Count: TypeAlias = Annotated[int, Meta(ge=0)]
Position: TypeAlias = Annotated[int, Meta(ge=0, le=limits.BORDER_VALUES)]
Finite: TypeAlias = Annotated[float, Meta(ge=-1.7976931348623157e308, le=1.7976931348623157e308)]
NonNegative: TypeAlias = Annotated[float, Meta(ge=0, le=1.7976931348623157e308)]
Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1.7976931348623157e308)]
Degree: TypeAlias = Annotated[int, Meta(ge=0, le=limits.BASIS_COLUMNS)]
Short: TypeAlias = Annotated[tuple[Finite, ...], Meta(max_length=2 * limits.BASIS_COLUMNS)]
Knots: TypeAlias = Annotated[
    tuple[Finite, ...], Meta(min_length=2, max_length=2 * limits.BASIS_COLUMNS)
]


class Part(Struct, forbid_unknown_fields=True):
    pass


class Typed(Part):
    """A level of a type that JSON lacks, or does not tell from an integer."""

    type: Literal["float", "decimal", "date", "time", "duration", "period", "interval"]
    value: str | tuple[Level, Level]
    detail: str | None = None  # a time's zone, a period's frequency or an interval's closed side


Level: TypeAlias = str | bool | int | Typed


class Dense(Part):
    """A matrix whose rows leave out their leading zeros."""

    width: Position
    rows: list[list[float]]


class Sparse(Part):
    """A matrix whose rows list a column and a value for every entry that is not zero."""

    width: Position
    rows: list[list[tuple[Position, Finite]]]


class Constant(Part):
    name: str  # which must be that of the family's constant
    value: Annotated[float, Meta(ge=0)]
    se: float | None
    estimated: bool


class Family(Part):
    name: str
    link: str
    exponent: float | None
    constant: Constant | None
    classes: Annotated[list[Level], Meta(max_length=limits.CLASSES)]
    unused_classes: list[Level]
    reference: Level | None
    outcomes: tuple[Level, Level] | None


class Learnt(Part):
    expression: str
    call: str


class Affine(Learnt, tag="affine"):
    center: Finite
    spread: Finite


class Powers(Learnt, tag="powers"):
    degree: Degree


class Orthonormal(Learnt, tag="orthonormal"):
    center: Finite
    spread: Finite
    a: Short
    b: Short


class BSpline(Learnt, tag="b_spline"):
    knots: Knots
    degree: Degree
    include_intercept: bool
    extrapolation: Literal["extend", "clip", "zero", "raise"]


class NaturalSpline(Learnt, tag="natural_spline"):
    knots: Knots


class RegressionSpline(Learnt, tag="regression_spline"):
    knots: Knots
    cyclic: bool
    means: Short | None


class Regrouping(Learnt, tag="regrouping"):
    levels: Annotated[list[Level], Meta(min_length=1, max_length=limits.LEVELS)]
    lumped: bool
    base: Position | None


class Margin(Part):
    knots: Knots
    cyclic: bool
    values: Annotated[list[Short], Meta(max_length=limits.BASIS_COLUMNS)]
    roughness: Annotated[tuple[NonNegative, ...], Meta(max_length=limits.BASIS_COLUMNS)]


class Smooth(Learnt, tag="smooth"):
    margins: Annotated[list[Margin], Meta(min_length=1, max_length=10)]
    means: list[Finite] | None
    monotone: Literal["increasing", "decreasing"] | None


Basis: TypeAlias = (
    Affine | Powers | Orthonormal | BSpline | NaturalSpline | RegressionSpline | Smooth | Regrouping
)


class LevelTotals(Part):
    exposure: list[NonNegative] | None  # None where it is the number of rows
    rows: list[Count]


class Design(Part):
    levels: dict[str, Annotated[list[Level], Meta(min_length=1, max_length=limits.LEVELS)]]
    shift: list[Finite]
    scale: list[Positive]


class Directions(Part):
    basis: Sparse
    slack: list[Finite]


class Separation(Part):
    rows: Count
    complete: bool
    free: Directions
    constraints: Sparse


class Levels(Part):
    """The covariance within each level of an absorbed factor, over its m linear predictors."""

    positions: list[list[Annotated[int, Meta(ge=-1)]]]  # of its coefficient, or -1
    roots: list[list[list[Finite]]]  # (m, m, levels): a factor of what it adds to their covariance


class Solution(Part):
    names: list[str]
    coefficients: list[Finite]
    covariance_factor: Dense | None
    estimable: list[Position]
    aliased: Directions | None
    separation: Separation | None
    loss: float
    pearson: Annotated[float, Meta(ge=0)] | None
    rows_at_edge: Count
    unit: float
    own_errors: list[Finite] | None = None  # version 1's form of `levels`
    levels: Levels | None = None
    shown_factor: Dense | None = None  # of the covariance, without any absorbed effects
    smoothing: list[NonNegative] | None = None  # the smooths' penalty on each coefficient


class Robust(Part):
    name: str
    covariance_factor: Dense | None
    df: Count | None
    notes: tuple[str, ...]
    levels: Levels | None = None
    shown_factor: Dense | None = None
    design_effect: NonNegative | None = None


class Firth(Part, tag="firth"):
    pass


class ElasticNet(Part, tag="elastic_net"):
    alpha: float
    l1_ratio: float
    standardize: bool
    df: Count | Finite
    validation: list[tuple[float, float, float, Count]] | None
    strengths: list[NonNegative] | None = None  # these and the rest since version 2
    total_weight: NonNegative = 0.0
    terms: tuple[str, ...] | None = None
    smoothed: list[Finite] | None = None  # these two give a lasso's edf
    group_edf: list[Finite] | None = None


class Retransformation(Part):
    power: Finite
    power_interval: tuple[float, float] | None
    smearing_factor: float | None
    nodes: Short
    weights: Short
    log_jacobian: float
    usual_weight: Positive
    usual_location: float = math.nan  # these three since version 2
    usual_scale: float = math.nan
    summarized: bool = False


# Ascending whole numbers, as the steps from each to the next, beginning at -1.
Gaps: TypeAlias = Annotated[list[Annotated[int, Meta(ge=1)]], Meta(min_length=1)]


class Group(Part):
    levels: list[Annotated[list[Level], Meta(min_length=1)]]  # of each of its variables
    combinations: Gaps | None  # those that occur, if it has several
    root: list[Finite]
    root_errors: list[float]
    level_covariances: list[Finite] | None


class Random(Part):
    """The fields of `RandomEffects`, with each array flattened."""

    groups: list[Group]
    designs: list[Design]
    cells: list[Gaps]
    modes: list[Finite]
    gram: list[Finite]  # times the dispersion
    sensitivity: list[Finite]
    loglik: float
    dispersion: Positive
    reml: bool
    nodes: Annotated[int, Meta(ge=1)]
    approximate: bool
    log_dispersion_errors: list[float]
    covariance_errors: list[float] | None
    coefficient_errors: list[float] | None
    icc: list[float]
    blurred: bool
    holds_rows: bool  # whether there is something to blur that has not been
    reml_step: list[float] | None = None


class Rows(Part):
    used: Annotated[int, Meta(ge=1)]
    incomplete: Count
    missing: list[tuple[str, Count]]
    weightless: list[tuple[str, Count]]
    weighting: Literal["none", "dispersion", "exposure", "lawless"]
    units: list[tuple[str, str]]
    ranges: list[tuple[str, float, float]]
    kinds: dict[str, Literal["number", "boolean", "text", "date"]] = {}  # since version 2


class Totals(Part):
    """The statistics that cannot be found again without the rows."""

    null_deviance: float
    loglik: float


class Reading(Part):
    """The conventions by which the text of the fitted file was read."""

    decimal: Literal[".", ","] | None = None
    na: Literal["missing", "label"] | None = None
    dates: Literal["dmy", "mdy", "ymd"] | None = None
    text: tuple[str, ...] = ()


class Model(Part):
    formula: str
    submodels: dict[str, str]
    arguments: dict[str, str | float]
    columns: list[str]
    family: Family
    bases: list[Basis]
    designs: dict[str, Design]
    solution: Solution
    robust: Robust | None
    penalty: Firth | ElasticNet | None
    retransformation: Retransformation | None
    rows: Rows
    totals: Totals | None
    notes: tuple[str, ...]
    ml_dispersion: float | None = None  # these since version 2
    edge_rows_withheld: bool = False
    reading: Reading = field(default_factory=Reading)
    random: Random | None = None
    parameters: list[tuple[str, Finite | None]] | None = None  # of a curve, with their starts
    exposures: dict[str, LevelTotals] | None = None
    steps: tuple[tuple[str, str, Finite], ...] = ()  # each change, its reason and its gain
    faults: tuple[str, ...] = ()
    bounds: dict[str, tuple[Finite | None, Finite | None]] = {}
