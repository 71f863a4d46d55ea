"""Read the files of Stata, SAS and SPSS, whose numbers may have value labels."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa

from glmkit.errors import InputError, shown

READSTAT = {"SAS": "read_sas7bdat", "SAS transport": "read_xport", "SPSS": "read_sav"}
_STATA_EPOCH = pd.Timestamp("1960-01-01").as_unit("s")


def stata(content: bytes) -> Any:
    """Read a Stata file. Days and clock times become dates, and other periods stay numbers."""
    reader: Any = pd.read_stata(io.BytesIO(content), iterator=True)
    with reader:
        frame = reader.read(convert_dates=False, convert_categoricals=False)
        label_sets = reader.value_labels()
        # pandas has no public way to ask for a column's format, or for its set of labels.
        formats, set_names = reader._fmtlist, reader._lbllist
    for name, form in zip(frame.columns, formats, strict=True):
        if found := re.match(r"%-?(?:t?(d)|t(c))", form):
            unit = "D" if found[1] else "ms"
            frame[name] = _STATA_EPOCH + frame[name].to_numpy(float).astype(f"m8[{unit}]")
    return _table(frame, dict(zip(frame.columns, map(label_sets.get, set_names), strict=True)))


def readstat(kind: str, content: bytes, encoding: str | None) -> Any:
    """Read one of the `READSTAT` formats. Values that it declares to be missing are missing.

    pandas has readers for SAS, but they take a transport file's 0 for 5e-79 and its dates for
    numbers.
    """
    try:
        import pyreadstat
    except ModuleNotFoundError:
        raise InputError(
            f"{kind} files need pyreadstat, which is not installed. Install glmkit with its "
            "readstat extra."
        ) from None
    if kind == "SAS transport" and len(content) % 80:  # the file has no count of its rows
        raise ValueError("it is cut short or damaged, since it is not made of 80-byte records")
    read = partial(getattr(pyreadstat, READSTAT[kind]), encoding=encoding)
    frame, about = read(io.BytesIO(content), dates_as_pandas_datetime=True)
    # A duration comes as a time of day, which has lost its whole days.
    if timed := [name for name in frame if pd.api.types.infer_dtype(frame[name]) == "time"]:
        seconds, _ = read(io.BytesIO(content), usecols=timed, disable_datetime_conversion=True)
        frame[timed] = seconds[timed].apply(pd.to_timedelta, unit="s")
    for name, x in frame.select_dtypes(float).items():  # these formats have no type for integers
        if x.notna().any() and (x.isna() | ((x == x.round()) & (x.abs() <= 2**53))).all():
            frame[name] = x.astype("Int64")
    return _table(frame, about.variable_value_labels)


def _table(frame: pd.DataFrame, labels: Mapping[str, Mapping[Any, str] | None]) -> Any:
    for name in frame.columns:
        if frame[name].dtype == "str":  # all three write a missing text as an empty one
            frame[name] = frame[name].mask(frame[name] == "")
        if value_labels := labels.get(name):
            frame[name] = _labelled(frame[name], value_labels)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _labelled(column: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Return a factor if every value has a label. A scale with labelled ends stays numbers."""
    codes, values = column.factorize(sort=True)
    if not len(values) or not all(value in labels for value in values):
        return column
    # Codes that share a label are different levels to these programs, and stay so.
    uses = Counter(labels.values())
    levels = [labels[x] if uses[labels[x]] == 1 else f"{labels[x]} ({shown(x)})" for x in values]
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels), ordered=True))
