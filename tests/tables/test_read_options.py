"""Rows that only look like totals, codes that are also numbers, and merged OpenDocument cells."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import glmkit as gk
from glmkit.cli.app import main


@pytest.mark.parametrize("last", ["e,10715,1107", "Total,5,7"])
def test_a_file_can_be_said_to_have_no_totals(tmp_path, capsys, last):
    path = tmp_path / "rows.csv"
    path.write_text(f"id,y,x\na,1203,317\nb,4511,129\nc,2290,458\nd,2711,203\n{last}\n")
    for data in (path, gk.scan(path)):
        with pytest.raises(gk.InputError, match="--totals none"):
            gk.glm("y ~ x", data)
    expected = gk.glm("y ~ x", pd.read_csv(path)).coef
    for opened in (gk.read, gk.scan):
        np.testing.assert_allclose(gk.glm("y ~ x", opened(path, totals="none")).coef, expected)
    assert main(["fit", str(path), "y ~ x"]) == 2
    assert main(["fit", str(path), "y ~ x", "--totals", "none"]) == 0
    with pytest.raises(gk.InputError, match="totals must be 'none'"):
        gk.read(path, totals="no")


@pytest.mark.parametrize("opened", [str, gk.scan])
def test_codes_that_are_also_numbers_are_never_merged(tmp_path, opened):
    def written(codes):
        rng = np.random.default_rng(0)
        y, z = rng.normal(size=(2, 30))
        pd.DataFrame({"y": y, "z": z, "x": codes * 10}).to_csv(tmp_path / "x.csv", index=False)
        return opened(tmp_path / "x.csv")

    with pytest.raises(gk.InputError, match=r"both as a factor and as a number.*'007'"):
        gk.glm("y ~ C(x) + x:z", written(["007", "7", "12"]))
    assert len(gk.glm("y ~ C(x)", written(["007", "7", "12"])).coef) == 3
    assert len(gk.glm("y ~ C(x) + x:z", written(["07", "08", "120"])).coef) == 4


def test_a_merged_open_document_cell_fills_its_rows(tmp_path):
    def cell(text, more=""):
        return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'  # noqa: E501

    gap, covered = (
        '<table:table-cell table:number-columns-repeated="2"/>',
        "<table:covered-table-cell/>",
    )
    rows = [
        cell("y") + cell("g"),
        cell(5) + cell("a", 'table:number-rows-spanned="2"'),
        cell(3) + covered,
        cell(9) + "<table:table-cell/>",
        cell(4) + cell("b"),
    ]
    body = '<table:table-row table:number-rows-repeated="3"><table:table-cell/></table:table-row>'
    body += "".join(f"<table:table-row>{gap}{row}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path := tmp_path / "merged.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="S">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert gk.read(path)["g"].fillna("").tolist() == ["a", "a", "", "b"]


def test_a_column_inside_a_factor_of_an_expression_is_numbers(tmp_path):
    rows = (f"{k % 5},{dose}" for k, dose in enumerate(["0.5", "1.0", "2", "2.50"] * 5))
    (path := tmp_path / "doses.csv").write_text("y,dose\n" + "\n".join(rows))
    expected = gk.glm("y ~ C(dose > 1)", pd.read_csv(path)).coef
    np.testing.assert_allclose(gk.glm("y ~ C(dose > 1)", path).coef, expected)
