"""Sums of the responses, against published reserves, R and closed forms."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special
from support import close, draw, every_family, model, quietly, refused, trials_of, written

import glmkit as gk
from glmkit.cli import main

CASES = Path(__file__).parents[1] / "cases"
R = json.loads((CASES / "quantities.json").read_text())
# The incremental claims of Taylor and Ashe (1983), by year of origin.
TRIANGLE = [
    [357848, 766940, 610542, 482940, 527326, 574398, 146342, 139950, 227229, 67948],
    [352118, 884021, 933894, 1183289, 445745, 320996, 527804, 266172, 425046],
    [290507, 1001799, 926219, 1016654, 750816, 146923, 495992, 280405],
    [310608, 1108250, 776189, 1562400, 272482, 352053, 206286],
    [443160, 693190, 991983, 769488, 504851, 470639],
    [396132, 937085, 847498, 805037, 705960],
    [440832, 847631, 1131398, 1063269],
    [359480, 1061648, 1443370],
    [376686, 986608],
    [344014],
]


def cells():
    paid = pd.DataFrame(map(pd.Series, TRIANGLE)).rename_axis("origin").reset_index()
    paid = paid.melt("origin", var_name="lag", value_name="paid").astype({"lag": int})
    return paid.dropna(), paid[paid["paid"].isna()]


@pytest.fixture(scope="module")
def sample():
    return pd.read_csv(CASES / "survey.csv").query("x == x and w > 0")


def test_the_reserve_of_taylor_and_ashe(tmp_path):
    past, future = cells()
    fit = gk.glm("paid ~ C(origin) + C(lag)", past, "quasipoisson")
    fit.save(tmp_path / "model.json")
    for each in (fit, gk.load(tmp_path / "model.json")):
        found = each.total(future, interval="prediction").loc["all"]
        close(found["estimate"], 18_680_856, atol=0.5)
        close(found["se"], 2_945_650, 1e-5)
    years = fit.total(future, "origin", "prediction")
    # The prediction errors in per cent, from England and Verrall (1999).
    assert (100 * years["se"] / years["estimate"]).round().tolist() == [
        *(116, 46, 37, 31, 26, 23, 20, 24, 43)
    ]
    assert (years["lower"] >= 0).all() and list(fit.total(future)) == ["estimate"]


def test_a_triangle_with_a_negative_cell_gives_the_chain_ladder():
    past, future = cells()
    past.loc[(past["origin"] == 2) & (past["lag"] == 5), "paid"] = -146_923
    fit = gk.glm("paid ~ C(origin) + C(lag)", past, "quasipoisson")
    paid = past.pivot(index="origin", columns="lag", values="paid").to_numpy().cumsum(axis=1)
    for lag in range(1, 10):
        known = slice(10 - lag)
        factor = paid[known, lag].sum() / paid[known, lag - 1].sum()
        paid[10 - lag :, lag] = factor * paid[10 - lag :, lag - 1]
    close(fit.total(future)["estimate"], paid[:, -1].sum() - past["paid"].sum())
    close(fit.dispersion, ((past["paid"] - fit.fitted) ** 2 / fit.fitted).sum() / 36)
    past.loc[past["lag"] == 9, "paid"] = -5
    with pytest.raises(gk.ConvergenceError, match=r"C\(lag\)\[T.9\]"):
        gk.glm("paid ~ C(origin) + C(lag)", past, "quasipoisson")
    with refused("0 or more"):
        gk.glm("paid ~ C(origin)", past, "quasipoisson", "identity")


@pytest.mark.parametrize("cancelling", [(2.0, -2.0, 0.0), (0.1, 0.2, -0.3), (7e5, -3e5, -4e5)])
@pytest.mark.parametrize(("level", "rows"), [("a", 6), ("z", 6), ("z", 50_000)])
def test_a_level_whose_responses_cancel_has_no_mean(cancelling, level, rows):
    amounts = np.random.default_rng(0).gamma(2, cancelling[0], rows)
    data = pd.DataFrame({"g": [level] * 3 + ["b", "c"] * (rows // 2), "y": [*cancelling, *amounts]})
    with pytest.raises(gk.ConvergenceError, match="no maximum"):
        gk.glm("y ~ g", data, "quasipoisson")
    data.loc[0, "y"] *= 1.0001
    fit = gk.glm("y ~ g", data, "quasipoisson")
    close(fit.fitted[0], cancelling[0] / 30_000, 1e-6)


def test_the_command_line_gives_the_same_totals(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    past, future = cells()
    fit = gk.glm("paid ~ C(origin) + C(lag)", past, "quasipoisson")
    fit.save("model.json")
    future.to_csv("future.csv", index=False)
    command = ["predict", "model.json", "future.csv", "--by", "origin", "--interval", "prediction"]
    assert main([*command, "--total", "--output", "reserves.csv"]) == 0
    close(pd.read_csv("reserves.csv"), fit.total(future, "origin", "prediction").reset_index())
    assert main(command) == 2 and "--total" in capsys.readouterr().err


def test_a_normal_total_has_the_exact_t_interval():
    data = draw("gaussian", 12)
    fit, new = gk.glm("y ~ x", data), data[:5]
    a = np.array([5, new["x"].sum()])
    for interval, noise in (("confidence", 0), ("prediction", 5 * fit.dispersion)):
        total, se = a @ fit.coef, np.sqrt(a @ fit.cov @ a + noise)
        margin = special.stdtrit(10, 0.95) * se
        close(fit.total(new, None, interval, 0.9), [[total, se, total - margin, total + margin]])


@every_family
def test_every_family_adds_its_rows_and_their_errors(family):
    data = draw(family, 150)
    fit, trials = model(family, data, "x"), trials_of(family)
    found = fit.total(by="g")["estimate"]
    close(found, trials * np.ravel(fit.predict().groupby(data["g"]).sum()))
    one, copies = data[:1], data.iloc[[0] * 9]
    mean = fit.predict(one, interval="confidence")
    shared = fit.total(copies, interval="confidence")
    close(shared["se"], 9 * trials * np.ravel(mean["se"]), 1e-5)
    noise = fit.total(copies, interval="prediction")
    if variance := fit.family.variance_function:
        want = fit.dispersion * variance(np.ravel(mean["estimate"]))
    else:
        want = np.ravel(fit.distribution(one).var())
    close(noise["se"] ** 2 - shared["se"] ** 2, 9 * want, 0.02 if "hurdle_" in family else 1e-6)
    assert (noise["lower"] < shared["lower"]).all() and (shared["upper"] < noise["upper"]).all()


def test_the_same_people_give_one_total_however_they_are_written():
    data = draw("binomial", 100)
    people = data.loc[data.index.repeat(data["w"])]
    grouped = data.assign(hits=data["y"] * data["w"])
    want = gk.glm("y ~ x", people, "binomial").total(by="g", interval="prediction")
    for response, role in (("y", "frequency"), ("y", "weights"), ("hits", "trials")):
        fit = gk.glm(f"{response} ~ x", grouped, "binomial", **{role: "w"})
        close(fit.total(by="g", interval="prediction"), want, 1e-7)
        close(fit.total(grouped, "g", "prediction"), want, 1e-7)
    with refused("trials", "'w'"):
        fit.total(data[["x"]])
    counts = draw("poisson", 100)
    rates = gk.glm("I(y / w) ~ x", counts, "poisson", weights="w")
    want = gk.glm("y ~ x", counts, "poisson", exposure="w").total(interval="prediction")
    close(rates.total(interval="prediction"), want, 1e-7)
    close(want[["estimate", "se"]], [[counts["y"].sum(), np.sqrt(2 * counts["y"].sum())]], 1e-7)


def test_survey_and_smooth_totals_match_r(sample):
    survey = {"weights": "w", "strata": "region", "cluster": "village"}
    fit, both = gk.glm("count ~ g + x", sample, "poisson", survey=survey), ["estimate", "se"]
    close(fit.total(sample[:40], interval="confidence")[both], [R["survey_total"]], 1e-6)
    close(fit.total(interval="confidence")[both], [R["survey_own_total"]], 1e-6)
    close(fit.total(by="g", interval="confidence")[both].T, R["survey_own_totals"], 1e-6)
    fit = gk.glm("count ~ g + s(x)", sample, "poisson")
    close(fit.total(sample[:40], interval="confidence")[both], [R["smooth_total"]], 1e-3)


@pytest.mark.parametrize(
    ("formula", "family", "random"),
    [
        ("count ~ x + (1 | village)", "poisson", "conditional"),
        ("event ~ x + (1 | village)", "binomial", "marginal"),
        ("grade ~ x + (1 | village)", "ordinal", "zero"),
        ("real ~ x + (x | village) + (1 | region)", "gaussian", "conditional"),
        ("log(cost) ~ x + (1 | village)", "gaussian", "marginal"),
        ("sqrt(cost) ~ x", "gaussian", "conditional"),
        ("count ~ x | village + region", "poisson", "conditional"),
    ],
)
def test_a_total_of_one_row_is_its_prediction(formula, family, random, sample):
    fit, rows = gk.glm(formula, sample, family), sample[:3].assign(row=range(3))
    if fit.random:
        rows["village"] = [1, 99, 2]
    want = fit.predict(rows, interval="confidence", random=random)
    found = fit.total(rows, "row", "confidence", random=random)
    close(found["estimate"], np.ravel(want["estimate"]))
    close(found["se"], np.ravel(want["se"]), 1e-5)


def test_the_rows_of_a_new_level_share_its_effect(sample):
    fit = gk.glm("count ~ x + (1 | village)", sample, "poisson")
    new = pd.DataFrame({"x": [0.0, 1.0, 2.0], "village": [98, 98, 99]})
    mean, excess = fit.predict(new).to_numpy(), np.expm1(fit.random.sd["village"].iloc[0] ** 2)
    gradient = mean @ np.column_stack([np.ones(3), new["x"]])
    estimates, between = (
        gradient @ fit.cov @ gradient,
        (mean[:2].sum() ** 2 + mean[2] ** 2) * excess,
    )
    close(fit.total(new, interval="confidence")["se"] ** 2, estimates + between, 1e-6)
    close(fit.total(new, interval="prediction")["se"] ** 2, estimates + between + mean.sum(), 1e-6)
    average = fit.total(new, interval="confidence", random="marginal")["se"] ** 2
    for rows, spread in ((new, between), (new[["x"]], mean @ mean * excess)):
        found = fit.total(rows, interval="prediction", random="marginal")["se"] ** 2
        close(found - average, spread + mean.sum(), 1e-6)


def test_scans_give_the_totals_of_memory(tmp_path):
    data = draw("poisson", 300).assign(firm=np.arange(300) % 10).sort_values("g")
    fit = gk.glm("y ~ x + g + (1 | firm)", data.assign(y=data["y"] + data["firm"]), "poisson")
    new = data.assign(firm=data["firm"] + 5)
    want = fit.total(new, ["g", "w"], "prediction")
    close(fit.total(written(new, tmp_path / "new"), ["g", "w"], "prediction"), want)
    scanned = gk.glm("y ~ x", written(data, tmp_path / "old"), "poisson")
    want = gk.glm("y ~ x", data, "poisson").total(by="z", bands=[3], interval="confidence")
    close(scanned.total(by="z", bands=[3], interval="confidence"), want, 1e-7)


def test_a_row_with_no_prediction_is_never_left_out_unseen():
    data = draw("poisson", 100)
    data.loc[data["g"] == "d", "y"] = 0
    fit = quietly("y ~ x + g", data, "poisson", exposure="w")
    new = pd.DataFrame({"x": [0, np.nan, 0, 0, 0], "g": [*"aaade"], "w": [1, 1, 0, 1, 1]})
    new["case"] = ["plain", "gap", "unexposed", "limit", "unseen"]
    with pytest.warns(gk.PredictionWarning, match="1 row"):
        found = fit.total(new, "case", "confidence", unseen="average")
    assert found.loc["gap"].isna().all() and not found.loc["unexposed"].any()
    assert found.loc["limit", "estimate"] == 0 and np.isnan(found.loc["limit", "se"])
    want = fit.predict(new.iloc[[0, 4]], interval="confidence", unseen="average")
    close(found.loc[["plain", "unseen"]], want, 1e-6)
    assert fit.total(new[:0], interval="prediction").to_numpy().tolist() == [[0, 0, 0, 0]]
    with refused("'e'"):
        fit.total(new[2:])
