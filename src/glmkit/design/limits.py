"""Sizes past which a model is refused before it takes time or memory. See docs/limits.md."""

FORMULA_LENGTH = 100_000  # characters
NESTING = 100  # brackets, or operations inside one expression
INTERACTION_ORDER = 12  # variables in one term
COEFFICIENTS = 5_000  # but for one large factor; also bounds the terms of a formula
LEVELS = 1_000_000  # of that factor
BORDER_VALUES = 100_000_000  # its levels times the other coefficients
SAVED_COVARIANCE = 2_000_000  # values for several absorbed factors, in a model file
CLASSES = 100  # or shares, of a response
UNIQUE_LEVELS = 500  # levels of a factor that has a different one in every row
BASIS_COLUMNS = 200  # of one polynomial or spline
COMPUTED_VALUES = 500_000_000  # rows times the columns that the formula computes and stores
SEQUENCE = 10_000  # numbers in a range such as 1:5, or values in one c(...)
DISTINCT_VALUES = 2_000_000  # of a column, gathered from data that are not in memory
RANDOM_COLUMNS = 20  # effects that vary together within one level of a group
RANDOM_TOTAL = 50  # random effects of one row, over all groups and classes
TENSOR_COLUMNS = 1_000  # of one te()
SMOOTHING_PARAMETERS = 200  # over all smooths, levels and classes
