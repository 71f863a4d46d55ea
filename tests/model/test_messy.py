"""Exposure, bands, lumps, gaps and new levels, against columns made by hand and closed forms."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import close, refused

import glmkit as gk
from glmkit.cli import main


def policies(n=400):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(
        {
            "age": rng.integers(18, 70, n),
            "body": rng.choice(list("abcde"), n, p=[0.4, 0.3, 0.24, 0.03, 0.03]),
            "sex": rng.choice(["f", "m"], n),
            "x": rng.normal(5, 1, n),
            "years": rng.uniform(0.5, 2, n),
        }
    )
    data.loc[data["body"] == "b", "years"] *= 3  # the most exposure, but not the most rows
    data["y"] = rng.poisson(data["years"] * np.exp(0.3 * (data["x"] - 5)))
    data.loc[5::9, "x"] = np.nan
    data.loc[3::8, "body"] = None
    data.loc[[0, 1], "years"] = 0.0
    return data


DATA = policies()
USED = DATA[DATA["years"] > 0]
BODY = "C(body, base='largest', missing='level', lump=30)"
FORMULA = f"y ~ cut(age, [25, 50]) + {BODY} + fillna(x, mean(x)) + isna(x)"
BY_HAND = USED.assign(
    age=pd.cut(USED["age"], [-np.inf, 25, 50, np.inf]),
    body=pd.Categorical(
        USED["body"].replace({"d": "(other)", "e": "(other)"}).fillna("(missing)"),
        ["b", "a", "c", "(other)", "(missing)"],
    ),
    x=USED["x"].fillna(USED["x"].mean()),
    gap=1.0 * USED["x"].isna(),
)


@pytest.fixture(scope="module")
def fit():
    return gk.glm(FORMULA, DATA, "poisson", exposure="years")


@pytest.fixture(scope="module")
def plain():
    return gk.glm("y ~ age + body + x + gap", BY_HAND, "poisson", offset="log(years)")


def test_terms_equal_columns_made_by_hand(fit, plain):
    assert [*fit.coef.index[1:7]] == [
        *("age[T.(25,50]]", "age[T.(50,Inf]]", "body[T.a]", "body[T.c]"),
        *("body[T.(other)]", "body[T.(missing)]"),
    ]
    close(fit.table().to_numpy(), plain.table().to_numpy())
    assert (fit.nobs, fit.dropped) == (398, 2)
    assert all(text in str(fit) for text in ("2 with zero exposure", "Exposure", "'b' in C(body"))
    assert json.loads(fit.to_json())["exposure"] == "years"
    close(fit.predict(DATA), [0, 0, *plain.fitted])
    with pytest.warns(gk.PredictionWarning, match="extrapolated in 1 row"):
        fit.predict(DATA[2:4].assign(x=[np.nan, 50]))


def test_means_effects_checks_and_plots(fit, plain):
    # A number with gaps is held at the mean of the rows that have it.
    for name in ("body", "age"):
        ours, theirs = fit.means(name), plain.means(name, at={"gap": 0})
        close(ours.sort_values("estimate").to_numpy(), theirs.sort_values("estimate").to_numpy())
    assert [*fit.means("body").index] == ["a", "b", "c", "(other)", "(missing)"]
    for ours, theirs in [("d", "(other)"), ("(missing)", "(missing)")]:
        close(
            fit.means("age", at={"body": ours, "years": 1}).to_numpy(),
            plain.means("age", at={"body": theirs, "years": 1, "gap": 0}).to_numpy(),
        )
    effects, has = fit.effects(), BY_HAND["gap"] == 0
    assert [*effects.index] == [*fit.coef.index[1:7], "x", "x[T.(missing)]"]
    close(effects[:6].to_numpy(), plain.effects("age", "body").to_numpy(), 1e-6)
    close(effects["estimate"]["x"], plain.coef["x"] * plain.fitted[has].mean(), 1e-6)
    change = fit.predict(USED.assign(x=np.nan)) - fit.fitted
    close(effects["estimate"]["x[T.(missing)]"], change[has].mean())
    close(fit.residuals(), plain.residuals())
    assert fit.check().diagnosis == plain.check().diagnosis
    assert [ax.get_xlabel() for ax in fit.plot("effects").axes] == ["age", "body", "x"]
    assert len(fit.plot("predictors").axes) >= 3


@pytest.mark.parametrize("place", ["scan", "dask"])
def test_partitions_learn_the_same(fit, place, tmp_path):
    ordered = DATA.sort_values(["body", "x"])  # so that no part has every level
    for k in range(4):
        ordered[100 * k : 100 * k + 100].to_parquet(tmp_path / f"{k}.parquet", index=False)
    data = gk.scan(tmp_path) if place == "scan" else dd.read_parquet(tmp_path)
    streamed = gk.glm(FORMULA, data, "poisson", exposure="years")
    close(streamed.coef, fit.coef)
    close(streamed.effects("body"), fit.effects("body"))
    close(streamed.refit(". ~ . + sex").coef, fit.refit(". ~ . + sex").coef)
    totals = streamed._estimate.exposures.value[BODY].exposure
    close(sorted(totals), sorted(BY_HAND.groupby("body")["years"].sum()))


def test_saved_model_and_records(fit, tmp_path):
    fit.save(tmp_path / "m.json")
    assert '"d"' not in (tmp_path / "m.json").read_text()  # a lumped level is not named
    records = [
        {"age": 90, "body": "d", "x": 5.0, "years": 1},
        {"age": 90, "body": "new", "x": 5.0, "years": 1},
        {"age": 10, "years": 2},
    ]
    expected = fit.predict(pd.DataFrame(records), interval="confidence")
    close(expected.iloc[0].to_numpy(), expected.iloc[1].to_numpy())
    for model in (gk.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit))):
        close(model.coef, fit.coef)
        close(model.predict(records, interval="confidence"), expected)
        lone = {"age": 10, "body": None, "x": None, "years": 2}
        close(model.predict(lone), expected["estimate"][2:].to_numpy())
        close(model.predict(DATA.loc[7]), fit.fitted[[7]])


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("poisson", "y ~ sex + (1 | age)"),
        ("hurdle_poisson", "y ~ sex"),
        ("zero_inflated_poisson", "y ~ sex"),
        ("quasipoisson", "y ~ sex"),
        ("gamma", "I(y + 1) ~ sex"),
        ("gaussian", "log(y + 1) ~ sex"),
    ],
)
@pytest.mark.filterwarnings("ignore::glmkit.SeparationWarning")
def test_no_exposure_predicts_zero(family, formula):
    fit = gk.glm(formula, DATA, family, exposure="years")
    same = gk.glm(formula, USED, family, offset="log(years)")
    new = DATA[:5].assign(sex=["unknown", *DATA["sex"][1:5]])
    for interval in ("confidence", "prediction")[: 1 if family == "quasipoisson" else 2]:
        found = fit.predict(new, interval=interval)
        close(found[:2].to_numpy(), np.zeros((2, 4)))
        close(found[2:], same.predict(new[2:], interval=interval))
    assert [*fit.predict(new[:2], "link")] == [-np.inf] * 2
    if "poisson" in family and "quasi" not in family:
        close(fit.distribution(new).pdf(0)[:2], [1, 1])


@pytest.mark.parametrize("formula", ["y ~ g * sex + g:x", "y ~ C(g, contr.sum) + x", "y ~ x | g"])
def test_new_level_is_the_average_by_exposure(formula, tmp_path):
    data = BY_HAND.assign(g=BY_HAND["body"].astype(str))
    fit = gk.glm(formula, data, "poisson", exposure="years")
    shares = data.groupby("g")["years"].sum() / data["years"].sum()
    row = {"sex": "m", "x": 5.5, "years": 2}
    new = [row | {"g": "new"}, row | {"g": "a"}]
    each = fit.predict([row | {"g": level} for level in shares.index], "link")
    found = fit.predict(new, "link", "confidence", unseen="average")
    close(found["estimate"][0], shares.to_numpy() @ each)
    close(found[1:].to_numpy(), fit.predict(new[1], "link", "confidence").to_numpy())
    close(fit.predict(new, "link", unseen="nan"), [np.nan, found["estimate"][1]], equal_nan=True)
    fit.save(tmp_path / "m.json")
    close(gk.load(tmp_path / "m.json").predict(new, "link", "confidence", unseen="average"), found)
    with refused("'new'", 'unseen="average"'):
        fit.predict(new)


@pytest.mark.parametrize("levels", [3, 300])
def test_average_of_group_means_is_the_grand_mean(levels):
    rng = np.random.default_rng(0)
    g = np.append(np.arange(levels), rng.integers(levels, size=600))
    data = pd.DataFrame({"g": g, "y": rng.normal(size=len(g)), "w": rng.uniform(1, 3, len(g))})
    fit = gk.glm("y ~ C(g)", data, weights="w")
    found = fit.predict({"g": -1}, interval="confidence", unseen="average").iloc[0]
    close(found["estimate"], np.average(data["y"], weights=data["w"]))
    close(found["se"], np.sqrt(fit.dispersion / data["w"].sum()))
    both = fit.update(data.assign(y=0.0)).predict({"g": -1}, unseen="average")
    close(both, [found["estimate"] / 2])


def test_average_leaves_out_a_level_with_no_finite_effect():
    data = {"g": list("aabbbcc"), "y": [0, 0, 1, 2, 3, 4, 8]}
    with pytest.warns(gk.SeparationWarning):
        fit = gk.glm("y ~ g", data, "poisson")
    close(fit.predict({"g": "d"}, unseen="average"), [2**0.6 * 6**0.4])


def test_file_does_not_give_back_a_lone_exposure(tmp_path):
    data = {"g": list("abbbcccc"), "y": [1, 2, 1, 3, 4, 1, 2, 2], "t": [7, 1, 1, 1, 2, 2, 2, 2]}
    fit = gk.glm("y ~ g", data, "poisson", exposure="t")
    for keep_rows, expected in [(False, [2.5, 7.5, 8]), (True, [7, 3, 8])]:
        fit.save(tmp_path / "m.json", keep_rows=keep_rows)
        close(gk.load(tmp_path / "m.json")._estimate.exposures.value["g"].exposure, expected)


def test_other_spellings():
    def names(right):
        return [*gk.glm(f"y ~ {right}", DATA).coef.index[1:]]

    assert names("C(sex, base='m')") == ["sex[T.f]"]
    assert names("cut(age * 100, [2500], right=False)") == ["I(age * 100)[T.[2500,Inf)]"]
    assert names("cut(age, [30], labels=['young', 'old'])") == ["age[T.old]"]
    assert names("C(cut(x, [5]), missing='level')") == ["x[T.(5,Inf]]", "x[T.(missing)]"]
    assert names("C(age // 20, lump=100)") == ["I(age // 20)[T.2.0]", "I(age // 20)[T.(other)]"]
    assert names("fillna(body, 'z')")[-1] == "fillna(body, 'z')[T.z]"
    close(
        gk.glm("y ~ ifelse(is.na(x), 0, log(x))", DATA).coef.to_numpy(),
        gk.glm("y ~ fillna(log(x), 0)", DATA).coef.to_numpy(),
    )
    assert gk.glm("y ~ fillna(x, 0) + I(x > 5)", DATA).dropped == DATA["x"].isna().sum()
    grouped = gk.glm("y ~ sex + (1 | C(body, lump=30, missing='level'))", DATA)
    assert len(*grouped.random.effects.values()) == 5


@pytest.mark.parametrize(
    ("right", "words"),
    [
        ("C(body, base='z')", ["'z'", "'a'"]),
        ("C(body, base='d', lump=30)", ["'d'", "lumped"]),
        ("C(body, contr.sum, base='a')", ["base", "contrasts"]),
        ("C(body, missing='drop')", ["'level'"]),
        ("C(body, lump=-1)", ["lump=500"]),
        ("C(body, lump=1e6)", ["single level"]),
        ("C(body, monotone='up')", ["'increasing'"]),
        ("cut(age, [30, 30])", ["different numbers"]),
        ("fillna(log(x - 5), 0)", ["undefined"]),
        ("fillna(x)", ["fillna"]),
    ],
)
def test_bad_options(right, words):
    with refused(*words):
        gk.glm(f"y ~ {right}", DATA)


def test_negative_exposure_is_refused(fit):
    with refused("'years'", "negative", "-1"):
        gk.glm("y ~ sex", DATA.assign(years=-1), "poisson", exposure="years")
    with refused("'years'", "negative"):
        fit.predict(DATA.assign(years=-1))


def test_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("train.csv", index=False)
    new = DATA[:6].assign(sex=list("fmf?mf"))
    new.to_csv("new.csv", index=False)
    formula = f"{FORMULA} + sex"
    options = ["--family", "poisson", "--exposure", "years", "--save", "m.json"]
    assert not main(["fit", "train.csv", formula, *options])
    assert not main(["predict", "m.json", "new.csv", "--unseen", "average", "-o", "out.csv"])
    expected = gk.glm(formula, DATA, "poisson", exposure="years").predict(new, unseen="average")
    close(pd.read_csv("out.csv")["estimate"], expected.to_numpy())


def test_an_empty_batch_and_a_base_that_is_no_level():
    data = {"y": [1, 2, 4, 3, 6], "g": list("ababa"), "x": [0, 1, 3, 2, 5]}
    fit = gk.glm("y ~ x + g", data, "poisson")
    assert fit.predict([]).empty and fit.predict([], interval="confidence").shape == (0, 4)
    with refused("'c'", "one of 'a', 'b'"):
        gk.glm("y ~ C(g, base='c')", data)
