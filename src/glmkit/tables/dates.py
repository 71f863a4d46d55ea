"""Dates as people write them."""

from __future__ import annotations

from collections.abc import Iterable

import pandas as pd

from glmkit.errors import InputError, shown
from glmkit.tables.options import first, option

ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[^ \t\n]*( ?[-+]\d{4})?)?"
IN_DIGITS = r"\b\d\d?[-/.] ?\d\d?[-/.] ?\d\d"  # only such dates can show an order of day and month
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th|\.)?", r"(\d{4}|\d\d)"
_DATES = [
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}",
    r"\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",  # but not a version such as 1.2.10
    rf"{_DAY}[- /]?{_MONTH}[- /,]*{_YEAR}",
    rf"{_MONTH}[- ]{_DAY}[-, ]+{_YEAR}",
]
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(:(?P<second>[0-5]\d(\.\d+)?))? ?(?P<half>[ap]m)?"
_WRITTEN = rf"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>{'|'.join(_DATES)})(,? {_CLOCK})?"
ANY = f"(?i:{ISO}( UTC)?|{_WRITTEN})"

_CLEAR = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y"]
_ORDERS = {"dmy": ["%d %m %Y", "%d %m %y"], "mdy": ["%m %d %Y", "%m %d %y"], "ymd": ["%y %m %d"]}
_OPEN_YEARS = range(2030, 2069)  # spreadsheets and POSIX give 30 to 68 different centuries


def parse(name: str, cells: pd.Series, order: str | None, usual: str | None) -> pd.Series:
    """Convert cells that all match ANY. The `usual` order settles a doubt, and UTC is assumed."""
    iso = cells.str.removesuffix(" UTC").where(cells.str.fullmatch(f"{ISO}( UTC)?"))
    dates = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    if dates.notna().all():
        return dates
    rest = cells[dates.isna()]
    distinct = rest.drop_duplicates()
    found = _written(name, distinct, order, usual).set_axis(distinct)
    found = found.reindex(rest).set_axis(rest.index)
    return pd.concat([dates.dropna(), found]).sort_index()


def evident_order(cells: pd.Series) -> str | None:
    """Return the order of day and month, if the dates among these cells allow only one."""
    written = cells[cells.str.fullmatch(ANY) & ~cells.str.match(r"\d{4}")].drop_duplicates()
    if written.empty:
        return None
    valid = [each for each, dates in _readings(written, _ORDERS)[1].items() if not dates.hasnans]
    return valid[0] if len(valid) == 1 else None


def _readings(cells: pd.Series, orders: Iterable[str]) -> tuple[pd.Series, dict[str, pd.Series]]:
    """Return each date's three fields, and the dates that they give in each order."""
    parts = cells.str.lower().str.extract(f"^{_WRITTEN}$")
    fields = parts["date"].fillna("").str.replace(_MONTH, r" \1 ", regex=True)
    fields = fields.str.replace(r"(st|nd|rd|th|[-/., 年月日])+", " ", regex=True).str.strip()
    clock = _clock(parts)
    return fields, {each: _by_formats(fields, _CLEAR + _ORDERS[each]) + clock for each in orders}


def _written(name: str, cells: pd.Series, order: str | None, usual: str | None) -> pd.Series:
    fields, readings = _readings(cells, [order] if order else _ORDERS)
    valid = {each: dates for each, dates in readings.items() if dates.notna().all()}
    if not valid:
        best = max(readings, key=lambda each: readings[each].count())
        raise InputError(
            f"Column {shown(name)} has {first(cells[readings[best].isna()])}, which is no date "
            f"when the column is read in the order {best}. Correct it, or if these are labels "
            f"give {option('text', name)}."
        )
    dates, *others = [valid[usual]] if usual in valid else valid.values()
    for other in others:
        if (differ := dates != other).any():
            raise InputError(
                f"Column {shown(name)} has {first(cells[differ])}, whose order of day and month "
                f"is ambiguous. Give it with {option('dates', *valid)}."
            )
    if (unclear := dates.dt.year.isin(_OPEN_YEARS) & ~fields.str.contains(r"\d{4}")).any():
        raise InputError(
            f"Column {shown(name)} has {first(cells[unclear])}, whose century is ambiguous. "
            "Write its years with four digits."
        )
    return dates


def _by_formats(fields: pd.Series, formats: list[str]) -> pd.Series:
    dates = pd.Series(pd.NaT, fields.index, "datetime64[us, UTC]")
    for form in formats:
        left = fields[dates.isna()]
        dates = dates.fillna(pd.to_datetime(left, format=form, utc=True, errors="coerce"))
    return dates


def _clock(parts: pd.DataFrame) -> pd.Series:
    hour, minute, second = (parts[k].astype(float).fillna(0) for k in ("hour", "minute", "second"))
    hour = hour.where(hour < 24).where(
        parts["half"].isna(), hour % 12 + 12 * (parts["half"] == "pm")
    )
    time = pd.to_timedelta(3600 * hour + 60 * minute + second, unit="s")
    return time.dt.round("us").dt.as_unit("us")
