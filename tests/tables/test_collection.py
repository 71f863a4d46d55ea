"""A Dask frame is tied to the files and the rows that were fitted."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close, hostile, refused

import glmkit as gk

READERS = {
    "parquet": ("parquet", dd.read_parquet),
    "csv": ("csv", dd.read_csv),
    "csv in blocks": ("csv", lambda paths: dd.read_csv(paths, blocksize=9000)),
    "from_map": ("csv", lambda paths: dd.from_map(pd.read_csv, paths)),
    "from_delayed": (
        "csv",
        lambda paths: dd.from_delayed([*map(dask.delayed(pd.read_csv), paths)]),
    ),
}


@pytest.mark.parametrize("reader", READERS)
def test_no_result_follows_a_file_that_has_changed(reader, tmp_path):
    (suffix, read), data = READERS[reader], hostile("poisson")[["y", "x"]]
    write, paths = getattr(pd.DataFrame, f"to_{suffix}"), [tmp_path / f"{k}.{suffix}" for k in "ab"]
    for path in paths:
        write(data, path, index=False)
    fit = gk.glm("y ~ x", read(paths).dropna(), "poisson")
    asks = [fit.residuals, fit.predict, fit.influence, lambda: fit.residuals("response")]
    early = [ask() for ask in asks]
    close(
        early[3].compute(), gk.glm("y ~ x", pd.concat([data] * 2), "poisson").residuals("response")
    )
    with refused("would overwrite"):
        fit.predict(output=paths[1])
    write(data.assign(y=data["y"].to_numpy()[::-1]), paths[1], index=False)
    for ask in (*asks, *(result.compute for result in early)):
        with refused(paths[1].name, "has changed"):
            ask()


def test_a_merged_frame_has_the_same_rows_each_time_that_it_is_read():
    """Many rows are alike in the model's columns, so only their order tells them apart."""
    data = hostile("binomial").assign(firm=lambda d: d["firm"].factorize()[0])
    firms = pd.DataFrame({"firm": np.arange(60), "industry": np.arange(60) % 9})
    frame = dd.from_pandas(data, 6).merge(dd.from_pandas(firms, 5), on="firm")
    fit, want = (gk.glm("y ~ g", rows, "binomial") for rows in (frame, data.merge(firms)))
    clusters = ["industry", "day"]
    close(fit.robust(cluster=clusters).se, want.robust(cluster=clusters).se)
    close(np.sort(fit.residuals("pearson").compute()), np.sort(want.residuals("pearson")))
    null, same = (gk.glm("y ~ 1", rows, "binomial") for rows in (frame, data.merge(firms)))
    close(gk.anova(null, fit), gk.anova(same, want))
