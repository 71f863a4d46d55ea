"""Columns that are named only after the fit."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import refused

import glmkit as gk

DATA = {
    "y": [1.0, 2, np.nan, 4, 3, 7],
    "w": [1, 0, 1, 2, 1, 1],
    "firm": list("abcdef"),
    "year": [1, 2, 3, 4, 5, 6],
}


@pytest.mark.parametrize("kind", ["pandas", "dict", "polars", "arrow", "csv", "parquet"])
def test_a_column_covers_exactly_the_rows_used(kind, tmp_path):
    frame = pd.DataFrame(DATA, index=[7] * 6)
    frame.to_csv(tmp_path / "d.csv", index=False)
    frame.to_parquet(tmp_path / "d.parquet", index=False)
    tables = {"pandas": frame, "dict": DATA, "polars": pl.DataFrame(DATA), "arrow": pa.table(DATA)}
    model_frame = gk.glm(
        "y ~ 1", tables.get(kind, tmp_path / f"d.{kind}"), weights="w"
    )._model_frame
    frame["year"] = 0
    tables["polars"][0, "year"] = 0
    firm = model_frame.columns(["firm"]).only.named["firm"]
    assert list(firm.levels[firm.codes]) == list("adef")
    assert list(model_frame.columns(["year"]).only.named["year"].values) == [1, 4, 5, 6]
    with refused("Did you mean 'firm'"):
        model_frame.columns(["frim"])
