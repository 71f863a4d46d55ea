"""A text file of many blocks is split on threads, and read as a short one is."""

import numpy as np
import pandas as pd
import pytest
from support import close, refused

import glmkit as gk
from glmkit.tables import cells, delimited, text_blocks


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 512)
    monkeypatch.setattr(cells, "_THREADED_CELLS", 0)


@pytest.fixture
def read(tmp_path):
    def changed(lines, end="\n"):
        rows = [f"{np.sin(k)},{k % 7 - 3},{'ab'[k % 2]}" for k in range(500)]
        rows = [lines.get(k, row) for k, row in enumerate(rows, 2)]
        (path := tmp_path / "rows.csv").write_text("\n".join(["x,n,g", *rows]) + end)
        return gk.read(path)

    return changed


def test_late_gaps_spaces_and_quotes_keep_their_meaning(read):
    frame = read({300: "NA,,a", 301: " +.5 , 9007199254740993 , b ", 302: '1e-3,2,"two\nlines"'})
    close(frame["x"][:298], np.sin(np.arange(298)), 0)
    close(frame["x"][298:301], [np.nan, 0.5, 0.001], 0, equal_nan=True)
    assert frame["n"][298:301].tolist() == [pd.NA, 2**53 + 1, 2]
    assert frame["g"][298:301].tolist() == ["a", "b", "two\nlines"] and len(frame) == 500


@pytest.mark.parametrize(
    ("line", "text", "mentions"),
    [
        (400, "0.5,1", ["Line 400", "2 cells"]),
        (400, "0.5,0x10,a", ["'0x10'", "line 400"]),
        (400, '0.5,1,"a', ["Line 400", "quote"]),
        (501, '0.5,1,"a', ["Line 501", "quote"]),
    ],
)
@pytest.mark.parametrize("end", ["", "\n"])
def test_a_late_fault_is_named_by_its_line(read, line, text, mentions, end):
    with refused(*mentions):
        read({line: text}, end)


@pytest.mark.parametrize(("late", "mention"), [("oops", "'oops'"), ("1,5", "'1,5'"), ("NA", "")])
def test_a_stream_sees_what_follows_many_plain_numbers(late, mention, tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "BLOCK_CHARACTERS", 12_000)
    data = pd.DataFrame({"y": np.cos(np.arange(1500)), "x": np.sin(np.arange(1500)).astype(str)})
    data.loc[[290, 1400], "x"] = "", late
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    if mention:
        with refused(mention, "line 1402"):
            gk.glm("y ~ x", gk.scan(path))
    else:
        fit = gk.glm("y ~ x", gk.scan(path))
        assert fit.nobs == 1498
        close(fit.coef, gk.glm("y ~ x", path).coef)
