"""A row of totals is known by its arithmetic, and ordinary tables are not taken for one."""

import numpy as np
import pandas as pd
import pytest
from support import refused

import glmkit as gk

pytestmark = pytest.mark.usefixtures("small_blocks")


def table(rows):
    rng = np.random.default_rng(rows)
    columns = {"y": rng.poisson(30, rows), "x": rng.gamma(4, size=rows).round(2)}
    return pd.DataFrame({"name": [f"n{k}" for k in range(rows)], **columns})


def summary(data, label="Yhteensä", how="sum"):
    return pd.DataFrame([{"name": label, **data[["y", "x"]].agg(how).round(2)}])


def subtotals(data):
    groups = [data.iloc[rows] for rows in np.array_split(np.arange(len(data)), 3)]
    return [part for group in groups for part in (group, summary(group))]


LAYOUTS = {
    "last": lambda d: [d, summary(d)],
    "first": lambda d: [summary(d), d],
    "middle": lambda d: [d[: len(d) // 2], summary(d), d[len(d) // 2 :]],
    "unlabelled": lambda d: [d, summary(d, "")],
    "footnote": lambda d: [d, summary(d), pd.DataFrame({"name": ["", "Source: a survey"]})],
    "average after": lambda d: [d, summary(d), summary(d, "Ka", "mean")],
    "others before": lambda d: [d, *(summary(d, k, k) for k in ("mean", "max")), summary(d)],
    "a rate beside": lambda d: [d, summary(d).assign(x=d["x"].mean().round(2))],
    "rounded": lambda d: [d, summary(d).eval("x = x + 0.01").assign(y=None)],
    "subtotals": subtotals,
    "both": lambda d: [*subtotals(d), summary(d, "Kaikki")],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [12, 1500])
def test_totals_are_found_in_memory_and_streamed(layout, rows, tmp_path):
    pd.concat(LAYOUTS[layout](table(rows))).to_csv(path := tmp_path / "d.csv", index=False)
    for source in (path, gk.scan(path)):
        with refused("row of totals", "on line"):
            gk.glm("y ~ x", source)


def test_totals_are_found_in_a_sheet_and_among_decimal_commas(tmp_path):
    data = pd.concat(LAYOUTS["last"](table(5)))
    data.to_excel(tmp_path / "d.xlsx", index=False, engine="xlsxwriter")
    data.assign(y=None).to_csv(tmp_path / "d.csv", index=False, sep=";", decimal=",")
    for name, place in {"d.xlsx": "row 7", "d.csv": "line 7"}.items():
        with refused(f"'Yhteensä' on {place}"):
            gk.read(tmp_path / name)


@pytest.mark.parametrize(
    "x",
    [
        [1, 2, 3],
        [3, 2, 1],
        [1000, 2000, 3000],
        [0, 125, 250, 375],
        [1, 1, 2, 3, 5, 8, 13, 21],
        [1, 1, 2, 4, 8, 16, 32, 64, 128],
        2 ** np.arange(14),
        np.linspace(0, 1, 4),
        np.linspace(0, 1, 7).round(4),
        [0, 0, 0, 417, 417],
        np.arange(-20, 21),
    ],
    ids=str,
)
def test_a_series_is_not_a_total(x, tmp_path):
    pd.DataFrame({"x": x, "y": 2 * np.array(x)}).to_csv(path := tmp_path / "d.csv", index=False)
    assert len(gk.read(path)) == len(x)


def test_small_random_tables_are_read(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(100):
        values = rng.poisson(rng.choice([1, 3, 10, 40]), (rng.integers(3, 9), rng.integers(1, 4)))
        pd.DataFrame(values).add_prefix("v").to_csv(path := tmp_path / "d.csv", index=False)
        assert gk.read(path).shape == values.shape
