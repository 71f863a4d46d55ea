"""A file as people save it gives the fit of a clean one, or a message that says why not."""

import gzip
import io
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import close, draw, refused, same_fit

import glmkit as gk
from glmkit.cli import main

FORMULA = "y ~ x + g + flag + C(w)"


@pytest.fixture
def data():
    data = draw("poisson", 60).assign(flag=lambda d: d["z"] > 3)
    data.loc[3, "x"] = data.loc[4, "g"] = None
    return data


@pytest.fixture
def saved(tmp_path):
    def save(text, name="d.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return save


def day(number):
    return pd.Timestamp(number, unit="D", tz="UTC")


def arrow_stream(data, path):
    table = pa.Table.from_pandas(data)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def workbook(path, **sheets):
    with pd.ExcelWriter(path, engine="xlsxwriter") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=2, startcol=1)
            writer.sheets[name].write("A1", "Y")


WRITERS = {
    "d.csv": lambda d, path: d.to_csv(path),
    "d.tsv.gz": lambda d, path: d.to_csv(path, sep="\t"),
    "d.xlsx": lambda d, path: workbook(path, about=pd.DataFrame({"note": ["a"]}), rows=d),
    "d.parquet": lambda d, path: d.to_parquet(path),
    "d.feather": lambda d, path: d.to_feather(path),
    "d.arrows": arrow_stream,
    "d.dta": lambda d, path: d.to_stata(path, version=118),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_from_a_path_and_from_standard_input(name, data, tmp_path, monkeypatch, capsys):
    data["t"] = pd.Timestamp("2020-02-01") + pd.to_timedelta(data.index * 37 % 50, unit="D")
    WRITERS[name](data.rename(columns={"x": "X"}), path := tmp_path / name)
    want = gk.glm(formula := f"{FORMULA} + t", data, "poisson")
    same_fit(fit := gk.glm(formula, path, "poisson"), want)
    close(want.predict(path), fit.predict(data), equal_nan=True)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert main(["fit", "-", formula, "--family", "poisson", "--json"]) == 0
    close(list(json.loads(capsys.readouterr().out)["coef"].values()), want.coef, 1e-8)


@pytest.mark.parametrize("name", WRITERS)
def test_damage_is_refused_or_spoils_only_the_values_that_it_touches(name, data, tmp_path):
    WRITERS[name](data[:8], path := tmp_path / name)
    whole, rng = path.read_bytes(), random.Random(0)
    for _ in range(15):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.choice(b'",\n\t \x00\xff')
        path.write_bytes(damaged[: rng.choice([None, rng.randrange(len(whole))])])
        try:
            table = gk.read(path)
        except gk.InputError:
            continue
        # No two values of z are alike. The byte may spoil one of them, and the cut another.
        z = pd.to_numeric(table.get("z", pd.Series()), errors="coerce").dropna()
        spoilt = ~z.round(9).isin(data["z"].round(9))
        assert spoilt.sum() <= (2 if path.stat().st_size < len(whole) else 1)
        assert len(table) <= 9  # a stray newline may split one row


def test_sheets(data, tmp_path, capsys):
    workbook(path := tmp_path / "d.xlsx", early=data[:20], late=data[20:])
    with refused("'early', 'late'", "--sheet"):
        gk.glm("y ~ x", path)
    with refused("'lat'", "'late'"):
        gk.read(path, sheet="lat")
    close(gk.read(path, sheet="late")["x"], data["x"][20:])
    assert main(["fit", str(path), "y ~ x", "--sheet", "late", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nobs"] == 40


def test_a_number_in_a_sheet_keeps_its_value_beside_text(tmp_path):
    workbook(path := tmp_path / "d.xlsx", rows=pd.DataFrame({"v": [1.234, "2,5"], "w": 1}))
    with refused("'v'", "row 5", "--decimal ,"):
        gk.read(path)
    assert gk.read(path, decimal=",")["v"].tolist() == [1.234, 2.5]


def test_a_merged_cell_labels_each_of_its_rows(tmp_path):
    table = pd.DataFrame({"g": list("aabb"), "k": [1, 2, 1, 2], "y": range(4)})
    table.set_index(["g", "k"]).to_excel(tmp_path / "d.xlsx", engine="xlsxwriter")
    assert gk.read(tmp_path / "d.xlsx").to_dict("list") == table.to_dict("list")


def test_stata_labels_make_a_factor_only_if_every_value_has_one(tmp_path):
    labels = {"g": {1: "low", 2: "high"}, "scale": {1: "never"}}
    table = pd.DataFrame({"g": [2, 1, 2], "scale": [1, 2, 3]})
    table.to_stata(tmp_path / "d.dta", value_labels=labels, write_index=False)
    found = gk.read(tmp_path / "d.dta")
    assert found.to_dict("list") == {"g": ["high", "low", "high"], "scale": [1, 2, 3]}
    assert list(found["g"].cat.categories) == ["low", "high"]


def test_levels_that_differ_by_case_are_refused_in_a_typed_file_too(tmp_path):
    pd.DataFrame({"g": ["Male", "male"]}).to_parquet(tmp_path / "d.parquet")
    with refused("'g'", "'male' on row 2"):
        gk.read(tmp_path / "d.parquet")


def test_every_way_in_finds_the_header_and_the_names(data, saved):
    shouted = data.rename(columns=str.upper).rename(columns={"O": "Extra time"})
    path = saved("a,b,c,d,e,f,h\n" + shouted.to_csv(index=False))
    fit, want = gk.glm("y ~ x", path, offset="extra time"), gk.glm("y ~ x", data, offset="o")
    same_fit(fit, want)
    close(fit.predict(path), want.predict(data), equal_nan=True)
    close(fit.update(path).se, want.update(data).se)
    close(fit.robust(cluster="w").se, want.robust(cluster="w").se)
    classifier = gk.generative("w ~ x", path)
    close(classifier.predict(path), gk.generative("w ~ x", data).predict(data), equal_nan=True)
    assert list(gk.read(path, columns=["y", "x"])) == ["y", "x"]


def test_a_name_in_another_case_must_mean_one_column(data):
    table = data[["y", "x", "z"]].rename(columns=str.upper)
    assert list(gk.glm("y ~ . - z", table).coef.index) == ["Intercept", "X"]
    with refused("'ab'"):
        gk.glm("y ~ ab", table.assign(AB=data["x"], Ab=data["z"]))
    with refused("'X'"):
        gk.glm("y ~ x + X", data.assign(X=data["z"])).predict(data)


def test_a_line_may_be_longer_than_any_cell(saved):
    assert gk.read(saved(f"v,a,b\n1,{'a' * 99_999},{'b' * 99_999}\n"))["v"].tolist() == [1]


def test_new_rows_are_read_as_the_levels_were(saved):
    path = saved("y,code\n1,07\n2,07\n3,7\n5,7\n")
    close(gk.glm("y ~ code", gk.read(path, text="code")).predict(path), [1.5, 1.5, 4, 4])
    with refused("'cod'", "'code'"):
        gk.read(path, text="cod")


def test_a_factor_may_mix_numbers_and_words(saved):
    path = saved("y,n\n1,1\n2,1\n3,2\n5,2\n7,many\n")
    with refused("'many' on line 6"):
        gk.glm("y ~ n", path)
    fit = gk.glm("y ~ C(n)", path)
    close(fit.predict(path), [1.5, 1.5, 4, 4, 7])
    close(fit.predict(saved("n\n2\n1\n", "new.csv")), [4, 1.5])


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%m/%d/%y", "%d-%b-%y", "%d%b%Y"),
        *("%A, %B %d, %Y", "%Y年%m月%d日", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_dates_as_people_write_them(form, saved):
    times = pd.Series([day(18_290), day(18_324) + pd.Timedelta("13h5min"), day(18_290)])
    found = gk.read(saved(pd.DataFrame({"t": times.dt.strftime(form), "y": 1}).to_csv()))["t"]
    assert found.tolist() == (times if "%M" in form else times.dt.floor("D")).tolist()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("v\n1,5\n2,5\n", [1.5, 2.5]),
        ("v;w\n1,234;0,5\n2,000;1\n", [1.234, 2]),
        ("v;w\n1 234,5;1\n-2,5;1\n", [1234.5, -2.5]),
        ('v,w\n"$1,234.50",1\n-$2,1\n', [1234.5, -2]),
        ("v\nNew York\nSan Jose\n", ["New York", "San Jose"]),
        ("Sales\n\nv,2019,2020\na,1,2\n", ["a"]),
        ("Source:,us,\nv,w,z\n1,2,3\n4,5,6\n", [1, 4]),
        ("v  w\n 1  2\n10  3\n", [1, 10]),
        ('"v" "w"\n"2" "May, 1990" NA\n"1" "June, 1990" NA\n', ["May, 1990", "June, 1990"]),
        ("v,w\n1.2.10,1\n1.3.11,1\n", ["1.2.10", "1.3.11"]),
    ],
)
def test_values_and_layouts_that_are_not_ambiguous(text, values, saved):
    assert gk.read(saved(text))["v"].tolist() == values


@pytest.mark.parametrize(
    "save",
    [
        lambda d: d.to_csv(index=False),
        lambda d: d.to_csv(),
        lambda d: d.to_csv(index=False).replace(",-", ",\u2212").replace("\n-", "\n\u2212"),
        lambda d: d.to_csv(index=False, sep="\t"),
        lambda d: d.to_csv(index=False, sep=";", decimal=","),
        lambda d: d.to_csv(index=False, quoting=1),
        lambda d: "\ufeff" + d.to_csv(index=False, lineterminator="\r\n"),
        lambda d: "# made in March, 2020\n" + d.to_csv(index=False),
        lambda d: d.assign(note='two\nlines, "quoted"').to_csv(index=False),
        lambda d: "Visits in March\n\n" + d.to_csv(index=False),
        lambda d: d.to_csv(index=False).replace(",", " , ").replace("\n", "\n\n"),
        lambda d: d.astype({"x": object}).fillna({"x": "#N/A"}).to_csv(index=False) + ",,,,,,\n",
        lambda d: d.assign(unused="NA", other="1,234").to_csv(index=False),
        lambda d: d.to_csv(index=False, lineterminator="\r"),
        lambda d: d.to_csv(index=False, quoting=1).replace('","', '", "'),
        lambda d: d.rename(columns=str.upper).to_csv(index=False),
        lambda d: "sep=;\n" + d.to_csv(index=False, sep=";"),
        lambda d: "Y,,,,,,\nby,Ann,on,Monday,in,the,lab\n,,,,,,\n" + d.to_csv(index=False),
        lambda d: '"A title\non two lines"\n' + d.to_csv(index=False),
        lambda d: d.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1),
        lambda d: d.to_csv(index=False).replace("\n", ",\n", 9),
        lambda d: d.to_csv(index_label=False, sep="\t"),  # R's write.table, and next its default
        lambda d: d[::-1].rename(str).to_csv(index_label=False, sep=" ", quoting=2),
        *(
            lambda d, na=na: d.astype({"x": object}).fillna({"x": na}).to_csv(index=False)
            for na in ("NA", "N/A")
        ),
    ],
)
def test_files_as_people_save_them(save, data, tmp_path):
    (tmp_path / "d.csv").write_bytes(save(data).encode())
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(save(data).encode()))
    for name in ("d.csv", "d.csv.gz"):
        same_fit(
            gk.glm(FORMULA, tmp_path / name, "poisson"), gk.glm(FORMULA, data, "poisson"), 1e-12
        )


@pytest.mark.parametrize(
    ("content", "mentions", "options", "values"),
    [
        (b"v,y\nEU,1\nNA,2\n", ["'v'", "line 3", "--na"], {"na": "label"}, ["EU", "NA"]),
        (b"v,y\nEU,1\nNA,2\n", ["'v'", "line 3", "--na"], {"na": "missing"}, ["EU", np.nan]),
        (b"v;y\n1,234;1\n5;2\n", ["'1,234'", "line 2"], {"decimal": ","}, [1.234, 5]),
        (b"v;y\n1,234;1\n5;2\n", ["'1,234'", "line 2"], {"decimal": "."}, [1234, 5]),
        (b"v;y\n1.234;1,5\n5;2\n", ["'1.234'", "line 2"], {"decimal": ","}, [1234, 5]),
        (b"v\n01/02/1970\n", ["'v'", "line 2", "--dates dmy"], {"dates": "dmy"}, [day(31)]),
        (b"v\n01/02/1970\n", ["'01/02/1970'", "--dates mdy"], {"dates": "mdy"}, [day(1)]),
        (b"v\nAa\naa\n", ["'v'", "line 2", "line 3", "case"], {"text": "v"}, ["Aa", "aa"]),
        (b"v\n01\n2\nX\n", ["'X' on line 4", "--text v"], {"text": ["V"]}, ["01", "2", "X"]),
        ("v,y\n北,1\n".encode("gbk"), ["--encoding", "gbk", "cp1252"], {"encoding": "gbk"}, ["北"]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    content, mentions, options, values, tmp_path
):
    (path := tmp_path / "d.csv").write_bytes(content)
    with refused(*mentions):
        gk.read(path)
    pd.testing.assert_series_equal(
        gk.read(path, **options)["v"], pd.Series(values, name="v"), check_dtype=False
    )


def test_one_column_with_row_numbers_and_long_codes_stay_whole(tmp_path):
    codes = [1234567890123456780, 1234567890123456781]
    pd.DataFrame({"y": codes}).to_csv(tmp_path / "d.csv")
    assert gk.read(tmp_path / "d.csv").to_dict("list") == {"y": codes}


def test_digits_of_other_scripts_are_numbers_but_labels_keep_them(tmp_path):
    wide = str.maketrans(
        "0123456789-./", "".join(map(chr, [*range(65296, 65306), *range(65293, 65296)]))
    )
    cells = [cell.translate(wide) for cell in ("-12.5", "2024/01/31", "1組")]
    rows = ["x,day,g", ",".join(cells), "\u0663,2024/02/01,b", "4,2024/02/02,b"]
    (path := tmp_path / "d.csv").write_text("\n".join(rows), "utf-8")
    table = gk.read(path)
    assert table["x"].tolist() == [-12.5, 3, 4] and table["g"][0] == cells[2]
    assert table["day"][0] == pd.Timestamp("2024-01-31", tz="UTC")


def test_cells_that_look_the_same_are_one_level(tmp_path):
    (path := tmp_path / "d.csv").write_text("g,y\nS\xe3o P,1\nSa\u0303o\xa0P,2\n", "utf-8")
    assert gk.read(path)["g"].nunique() == 1


def test_labels_that_look_like_other_things_stay_labels(tmp_path):
    (path := tmp_path / "d.csv").write_text("sex,cover,zip\nF,None,01\nF,Full,1\n")
    assert gk.read(path).to_dict("list") == {
        "sex": ["F", "F"],
        "cover": ["None", "Full"],
        "zip": [1, 1],
    }


@pytest.mark.parametrize(
    ("name", "content", "mentions"),
    [
        ("d.csv", None, ["d.csv", "No such file"]),
        ("d.parquet", None, ["d.parquet", "No such file"]),
        ("d.csv", b"", ["empty"]),
        ("d.csv", b"y,x\n1,2\n3,4,5\n", ["Line 3"]),
        ("d.csv", b"y,x\n1,2\n3\n4,5\n", ["Line 3"]),
        ("d.csv", b'y,x,n\n1,2,ok\n3,5,"big\n4,4,ok\n', ["Line 3", "quote"]),
        ("d.csv", b'y,x,n\n1,2,"a\n3,5,b\n4,4,"c\n5,1,d', ["Line 2", "quote"]),
        ("d.csv", b"Title\ny,x,x\n1,2,3\n", ["2 columns", "'x'", "line 2"]),
        ("d.csv", b"y,x\n1,2\n3,4\n5,oops\n", ["'x'", "'oops' on line 4"]),
        ("d.csv", b'y,x,n\n1,2,"a\nb"\n\n3,4,c\noops,5,d\n', ["'y'", "'oops' on line 6"]),
        ("d.csv", b"y,x\n1,2\n\n3,inf\n4,5\n", ["'x'", "infinite", "line 4"]),
        ("d.csv", b"y,x\n1,2\n2,(4)\n4,5\n5,(6)\n", ["'x'", "'(4)'", "line 3"]),
        ("d.csv", b"y;x\n1;2,5\n3;4.5\n4;5,5\n", ["'x'", "'4.5' on line 3"]),
        ("d.csv", "y,x\n1,$2\n3,€4\n".encode(), ["'€4' on line 3", "currency"]),
        ("d.csv", b"y,x\n1,13/01/2020\n3,31/02/2020\n", ["'31/02/2020' on line 3"]),
        ("d.csv", b"y,x\n1,2020-01-05\n3,2020-13-01\n", ["'2020-13-01' on line 3"]),
        ("d.csv", b"y,x\n1,5-Mar-55\n", ["'x'", "line 2", "century"]),
        ("d.csv", b"y,x\n1,2020-01-05\n3,2020-01-06\n4,soon\n", ["'soon' on line 4"]),
        ("d.csv", b"n,y,x\na,1,2\nb,3,5\nTotal,4,7\n", ["'Total' on line 4"]),
        ("d.csv", b"y,x\n3,2,5\n1,4,5\n", ["Line 2", "3 cells"]),
        ("d.csv", b"Y,x,x2,Y\n1,2,3,4\n", ["2 columns", "'y'"]),
        ("d.csv", "y,x\n1,2\n".encode("utf-16-le"), ["--encoding"]),
        ("d.xlsx", b"y,x\n1,2\n", ["d.xlsx"]),
        ("d.dta", b"y,x\n1,2\n", ["d.dta"]),
        ("d.arrow", b"y,x\n1,2\n", ["d.arrow"]),
        ("d.parquet", b"y,x\n1,2\n", ["d.parquet"]),
        ("d.csv.gz", b"\x1f\x8by,x\n1,2\n", ["d.csv.gz"]),
    ],
)
def test_bad_files_are_refused(name, content, mentions, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with refused(*mentions):
        gk.glm("y ~ x", tmp_path / name)


def test_suggest_finds_the_header_and_the_names(data, saved):
    path = saved("a,b,c,d,e,f,h\n" + data.rename(columns=str.upper).to_csv(index=False))
    close(gk.suggest("y ~ x", path)["aic"], gk.suggest("y ~ x", data)["aic"])


def test_a_cell_that_names_the_response_is_not_the_header_of_new_rows(saved):
    fit = gk.glm("b ~ 1", {"b": [1.0, 2.0, 4.0]})
    assert len(fit.predict(saved("id,g\n1,a\n2,b\n3,c\n"))) == 3
