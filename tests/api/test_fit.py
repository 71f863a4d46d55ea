"""What a fit gives: tables, predictions and the summary."""

import json
import pickle
from xml.etree import ElementTree

import joblib
import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len
from scipy import stats
from support import close, draw, every_variance_pair, named_link, quietly, refused

import glmkit as gk


def test_the_table_of_a_straight_line_equals_scipys():
    data = draw("gaussian", 12)
    line = stats.linregress(data["x"], data["y"])
    margin = stats.t.ppf(0.95, 10) * line.stderr
    row = gk.glm("y ~ x", data).table(level=0.9).loc["x"]
    assert list(row.index) == ["estimate", "se", "statistic", "p_value", "lower", "upper"]
    slope, se = line.slope, line.stderr
    close(row, [slope, se, slope / se, line.pvalue, slope - margin, slope + margin])


def test_an_odds_ratio_equals_woolfs():
    data = {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": [30, 10, 15, 25]}
    fit = gk.glm("y ~ x", data, "binomial", frequency="n")
    se = np.sqrt(np.sum(1 / np.array(data["n"])))
    z, factor = np.log(5) / se, np.exp(stats.norm.ppf(0.975) * se)
    row = fit.table(exponentiate=True).loc["x"]
    close(row, [5, 5 * se, z, 2 * stats.norm.sf(z), 5 / factor, 5 * factor])
    base = 1 / 30 + 1 / 10
    close(fit.cov, [[base, -base], [-base, se**2]])


@every_variance_pair
def test_predictions_follow_from_the_coefficients(family, link):
    fit = gk.glm("y ~ x + z", draw(family), family, named_link(link), offset="o", weights="w")
    new = pd.DataFrame({"x": [0.5, -0.2], "z": [3.0, 4.0], "o": [0.01, 0.02]}, index=["p", "q"])
    x, inverse = np.column_stack([[1, 1], new[["x", "z"]]]), fit.family.link.inverse
    eta, se = x @ fit.coef + new["o"].to_numpy(), np.sqrt(np.diag(x @ fit.cov.to_numpy() @ x.T))
    law = stats.norm if not fit.family.free_dispersion else stats.t(397)
    ends = eta + np.outer(law.interval(0.8), se)
    close(fit.predict(new, "link", "confidence", 0.8).T, [eta, se, *ends])
    slope = np.abs(inverse(eta + 1e-6) - inverse(eta - 1e-6)) / 2e-6
    band = fit.predict(new, interval="confidence", level=0.8)
    close(band.T, [inverse(eta), slope * se, *np.sort(inverse(ends), axis=0)], 1e-6)
    assert list(band.index) == ["p", "q"]


def test_a_missing_input_gives_nan_in_its_own_row():
    data = draw("poisson")
    fit = gk.glm("y ~ scale(x) + bs(z, df=4) + g", data, "poisson", offset="o")
    new = data[:5].drop(columns="y").set_axis([7, 7, 3, 1, 0])
    new.iloc[0, 0] = new.iloc[1, 2] = new.iloc[3, 4] = None
    close(fit.predict(new), fit.fitted[:5].where([False, False, True, False, True]), equal_nan=True)
    assert fit.predict(new, interval="confidence").isna().sum().tolist() == [3] * 4
    assert fit.predict(new.assign(g=None)).isna().all()
    assert fit.predict(new[:0]).empty


@pytest.mark.parametrize(
    ("change", "mentions"),
    [
        (lambda d: d.assign(g=1), ["'g'", "1", "'a'"]),
        (lambda d: d.assign(x="high"), ["'x'", "'high'"]),
        (lambda d: d.assign(x=np.inf), ["'x'", "inf"]),
        (lambda d: d.assign(x=pd.Timestamp("2020-01-01")), ["'x'", "dates"]),
        (lambda d: d.assign(z=0), ["log(z)", "z = 0"]),
        (lambda d: d.drop(columns="z"), ["'z'"]),
    ],
)
def test_new_rows_of_another_kind_are_refused(change, mentions):
    data = draw("poisson")
    with refused(*mentions):
        gk.glm("y ~ x + g", data, "poisson", offset="log(z)").predict(change(data))


@pytest.mark.parametrize(
    "options", [{"what": "mode"}, {"interval": "wide"}, {"interval": "confidence", "level": 95}]
)
def test_unknown_prediction_options_are_refused(options):
    with refused(str(list(options.values())[-1])):
        gk.glm("y ~ x", draw("gaussian")).predict(**options)


def test_levels_are_matched_by_value_not_by_code_or_type():
    data = draw("poisson")
    fit = gk.glm("y ~ g + C(w)", data, "poisson")
    new = data.assign(g=pd.Categorical(data["g"], list("zdcba")), w=data["w"].astype(float))
    close(fit.predict(new), fit.fitted)


def test_a_cell_that_was_never_seen_has_no_prediction():
    data = {"a": list("ppppqq"), "b": list("rrssrr"), "y": [1, 2, 4, 6, 7, 9]}
    with pytest.warns(gk.PredictionWarning, match="aliased"):
        close(
            gk.glm("y ~ a * b", data).predict({"a": list("pq"), "b": list("ss")}),
            [5, np.nan],
            equal_nan=True,
        )


def test_an_impossible_mean_is_nan_and_a_spline_warns_beyond_its_knots():
    data = draw("poisson")
    with pytest.warns(gk.PredictionWarning, match="identity link"):
        assert gk.glm("y ~ x", data, "poisson", "identity").predict({"x": -99}).isna().all()
    with pytest.warns(gk.PredictionWarning, match="extrapolated"):
        assert gk.glm("y ~ bs(x)", data, "poisson").predict({"x": 1.1}).notna().all()


def test_an_interval_holds_only_possible_means():
    data = {"x": [0, 1, 2, 3], "y": [1.0, 4.0, 1.0, 6.0]}
    for family in ("gamma", "gaussian"):
        fit = gk.glm("y ~ x", data, family, "inverse")
        with pytest.warns(gk.PredictionWarning, match="extrapolated"):
            band = fit.predict({"x": 3.5}, interval="confidence")
        assert 0 < band["lower"][0] < band["estimate"][0] < band["upper"][0] == np.inf


def test_a_fit_is_immutable_and_pickles(fast_path):
    fast_path()
    fit = gk.glm("y ~ scale(x) + g", draw("gamma", 1000), "gamma")
    table, coef = fit.table(), fit.coef
    coef.iloc[0] = table.iloc[0, 0] = 99
    assert fit.coef.iloc[0] != 99
    with pytest.raises(AttributeError):
        fit.loglik = 0
    checks = fit.check()
    copy, checked = pickle.loads(pickle.dumps((fit, checks)))
    assert str(copy) == str(fit)
    assert copy.fitted.equals(fit.fitted)
    assert str(copy.check()) == str(checked) == str(checks)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_fit_of_a_file_outlives_it_in_joblib(suffix, tmp_path, fast_path):
    fast_path()
    data, path = draw("poisson", 1000), tmp_path / f"d.{suffix}"
    getattr(data, f"to_{suffix}")(path)
    fit = gk.glm("y ~ bs(x) + C(g, contr.treatment) * z", path, "poisson")
    joblib.dump(fit, tmp_path / "fit")
    path.unlink()
    copy = joblib.load(tmp_path / "fit", mmap_mode="r")
    assert str(copy.robust(cluster="w")) == str(fit.robust(cluster="w"))
    assert copy.predict(data).equals(fit.predict(data))


def test_a_notebook_gets_tables_in_which_text_stays_text():
    data = draw("negative_binomial").replace({"g": {"b": "<script>$b$"}})
    fit = gk.glm("y ~ x + g", data, "poisson")
    pages = [ElementTree.fromstring(x._repr_html_()) for x in (fit, fit.check())]
    summary, checks = ({row[0].text: row[1].text for row in page.iter("tr")} for page in pages)
    close(float(summary["g[T.a]"]), fit.coef["g[T.a]"], 1e-3)
    assert checks.items() > fit.check().table["verdict"].to_dict().items()
    full = gk.glm("y ~ 0 + g", data)._repr_html_()
    assert "g[&lt;script&gt;$b$]" in full
    assert "mathjax_ignore" in full


def test_warnings_have_a_class_and_point_at_the_caller():
    data = draw("poisson")
    small, fit = gk.glm("y ~ 1", data, "poisson"), gk.glm("y ~ x", data, "poisson").robust()
    for kind, call in [
        (gk.SeparationWarning, lambda: gk.glm("I(x > 0) ~ x", data, "binomial")),
        (gk.BoundaryWarning, lambda: gk.glm("I(y * (x > 0)) ~ x", data, "poisson", "identity")),
        (gk.PredictionWarning, lambda: fit.predict({"x": 9})),
        (gk.PredictionWarning, lambda: fit.distribution({"x": 9})),
        (gk.InferenceWarning, lambda: fit.confint()),
        (gk.InferenceWarning, lambda: fit.summary(profile=True, anova=True)),
        (gk.InferenceWarning, lambda: gk.anova(small, fit)),
    ]:
        with pytest.warns(kind) as caught:
            call()
        assert {(w.filename, w.lineno) for w in caught} == {
            (__file__, call.__code__.co_firstlineno)
        }


def test_the_summary_tells_what_was_dropped_aliased_and_separated():
    data = draw("poisson").rename(columns={"x": "温度"})
    data.loc[:2, "z"], data.loc[5:6, "w"] = np.nan, 0
    data.loc[data["g"] == "c", ["y", "g"]] = [0, "[red]\x1b[2J"]
    fit = quietly(
        "y ~ 温度 + z + I(2 * z) + C(g, contr.treatment('a'))", data, "poisson", frequency="w"
    )
    text = " ".join(str(fit).split())
    assert "5 rows: 3 with missing values (z: 3); 2 with zero frequency" in text
    assert "I(2 * z) aliased" in text
    assert r"[T.[red]\x1b[2J] -inf" in text
    assert "\x1b" not in text
    assert f"{fit.deviance:.2f} on {fit.df_resid} degrees" in text
    lines = [line for line in str(fit).splitlines() if line.startswith(("Intercept", "温度"))]
    assert cell_len(lines[0]) == cell_len(lines[1])
    record = json.loads(fit.to_json(), parse_constant=pytest.fail)
    assert record["aliased"] == ["I(2 * z)"]
    assert list(record["infinite"].values()) == ["-"]
    assert list(record["coef"].values()).count(None) == 2


def test_a_saturated_fit_prints():
    fit = gk.glm("y ~ x", {"x": [1, 2], "y": [3, 5]}, "gamma")
    close(fit.fitted, [3, 5])
    assert fit.se.isna().all()
    assert "as many coefficients as rows" in str(fit)


@pytest.mark.parametrize(
    ("line", "link"), [("3.3", "identity"), ("1 + 2 * x", "identity"), ("1", "log")]
)
def test_rounding_error_is_not_tested_for_significance(line, link):
    fit = gk.glm("y ~ x + z", draw("gaussian", 20).eval(f"y = {line}"), link=link)
    assert fit.table()["p_value"].isna().all()
    assert "fits exactly" in str(fit)
