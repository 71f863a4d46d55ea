"""Actual against expected, and the scores, against scikit-learn and closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from support import close, draw, every_family, hostile, model, refused, trials_of, written

import glmkit as gk
from glmkit.cli import main
from glmkit.report import canvas

COLUMNS = ["rows", "weight", "actual", "expected", "ratio", "deviance", "explained"]
COLUMNS += ["log_score", "gini"]


def by_pairs(order, rate, weight):
    """Return the mean difference of the rates over all pairs of rows, signed by their order."""
    order, rate, weight = map(np.asarray, (order, rate, weight))
    return weight @ (np.sign(order[:, None] - order) * (rate[:, None] - rate)) @ weight


def test_counts_with_exposure():
    fit = gk.glm("y ~ g + I(x > 0)", draw("poisson"), "poisson", exposure="z")
    new = draw("poisson", seed=1)
    y, years, mean = new["y"], new["z"], fit.predict(new)
    rate, predicted = y / years, (mean / years).round(10)
    found = fit.evaluate(new)
    assert list(found.columns) == COLUMNS
    want = [
        *(len(new), years.sum(), y.sum(), mean.sum(), y.sum() / mean.sum()),
        metrics.mean_poisson_deviance(rate, predicted, sample_weight=years),
        metrics.d2_tweedie_score(rate, predicted, sample_weight=years, power=1),
        stats.poisson.logpmf(y, mean).mean(),
        by_pairs(predicted, rate, years) / by_pairs(rate, rate, years),
    ]
    close(found.iloc[0], want, 1e-7)


@pytest.mark.parametrize(("family", "power"), [("gaussian", 0), ("gamma", 2), ("tweedie", 1.5)])
def test_weighted_amounts(family, power):
    chosen = gk.family(family, power=power) if family == "tweedie" else family
    fit, new = gk.glm("y ~ x + g", draw(family), chosen, weights="w"), draw(family, seed=1)
    found, pair = fit.evaluate(new).iloc[0], (new["y"], fit.predict(new))
    options = {"sample_weight": new["w"], "power": power}
    close(found["deviance"], metrics.mean_tweedie_deviance(*pair, **options))
    close(found["explained"], metrics.d2_tweedie_score(*pair, **options))
    close(found[["actual", "expected"]], [new["w"] @ x for x in pair])


def test_two_classes_with_ties_and_frequencies():
    data, new = (draw("binomial", seed=k).replace({"y": {0: "no", 1: "yes"}}) for k in (0, 1))
    fit = gk.glm("y ~ g + round(x)", data, "binomial", frequency="w")
    found = fit.evaluate(new, by="g")
    for level, rows in new.groupby("g"):
        pair, weight = (rows["y"] == "yes", fit.predict(rows)), {"sample_weight": rows["w"]}
        auc, loss = metrics.roc_auc_score(*pair, **weight), metrics.log_loss(*pair, **weight)
        want = [auc, 2 * auc - 1, -loss, 2 * loss, metrics.d2_log_loss_score(*pair, **weight)]
        close(found.loc[level, ["auc", "gini", "log_score", "deviance", "explained"]], want)


def test_trials_have_the_auc_of_their_single_rows():
    data = draw("binomial").assign(y=lambda d: np.minimum(d["w"], d["y"] + (d["x"] > 0.5)))
    fit = gk.glm("y ~ x + g", data, "binomial", trials="w")
    p, sides = np.tile(fit.fitted, 2), np.repeat([1, 0], len(data))
    counts = np.append(data["y"], data["w"] - data["y"])
    close(fit.evaluate()["auc"], metrics.roc_auc_score(sides, p, sample_weight=counts))


def test_several_classes():
    fit, new = model("multinomial", draw("multinomial")), draw("multinomial", seed=1)
    p, found = fit.predict(new).to_numpy(), fit.evaluate(new).iloc[0]
    close(found["log_score"], -metrics.log_loss(new["y"], p))
    close(found["explained"], metrics.d2_log_loss_score(new["y"], p))
    close(found["gini"], 2 * metrics.roc_auc_score(new["y"], p, multi_class="ovr") - 1)
    one = fit.evaluate(new, event=2).iloc[0]
    close(one[["actual", "expected"]], [(new["y"] == 2).sum(), p[:, 2].sum()])


@every_family
def test_the_rows_of_the_fit_give_its_own_figures(family):
    data = draw(family, 150)
    fit = model(family, data, "x + g")
    found = fit.evaluate()
    close(fit.evaluate(data), found, equal_nan=True)
    close(found["log_score"] * len(data), fit.loglik, 1e-8, equal_nan=family.startswith("quasi"))
    if fit.fitted.ndim == 1:
        close(found["expected"], fit.fitted.sum() * trials_of(family))
        close(found["actual"], data["y"].sum())


def test_a_transformed_response_is_judged_on_its_own_scale():
    fit, new = gk.glm("log(y) ~ x + g", draw("gamma")), draw("gamma", seed=1)
    found = fit.evaluate(new).iloc[0]
    close(found["explained"], metrics.r2_score(new["y"], fit.predict(new)))
    close(found["log_score"], fit.distribution(new).logpdf(new["y"]).mean())


def test_censored_times_set_events_against_cumulative_hazards():
    data = draw("weibull").assign(late=lambda d: d["y"] > 0.5, y=lambda d: d["y"].clip(upper=0.5))
    fit = gk.glm("y ~ x", data, "weibull", censored={"right": "late"})
    found = fit.evaluate().iloc[0]
    close(found[["actual", "expected"]], 2 * [(~data["late"]).sum()], 1e-6)  # a score equation
    close(found["log_score"] * len(data), fit.loglik)


def test_a_new_group_is_averaged_over():
    data = draw("poisson").assign(y=lambda d: d["y"] + 2 * (d["g"] == "c"))
    fit, new = gk.glm("y ~ x + (1 | g)", data, "poisson"), data[:30].replace({"g": {"a": "new"}})
    for random in ("conditional", "zero"):
        found = fit.evaluate(new, random=random)
        close(found["expected"], fit.predict(new, random=random).sum())
        close(found["log_score"], fit.distribution(new, random=random).logpdf(new["y"]).mean())


def test_numbers_are_cut_into_bands_and_gaps_come_last():
    fit, new = model("poisson", draw("poisson"), "x"), draw("poisson", seed=1)
    new.loc[:9, "z"] = np.nan
    found = fit.evaluate(new, "z", bands=[3, 4])
    bands = pd.cut(new["z"], [-np.inf, 3, 4, np.inf])
    close(found["actual"], new.groupby(bands, dropna=False)["y"].sum())
    usual = fit.evaluate(new, "z")["rows"]
    assert len(usual) == 11 and usual[:10].between(25, 55).all() and usual.iloc[-1] == 10
    assert fit.evaluate(new, "w").index.tolist() == [1, 2, 3]


@pytest.mark.parametrize("by", [None, "firm", "day"])
def test_a_scan_and_a_loaded_model_give_the_same(by, tmp_path, small_blocks):
    fit = gk.glm("y ~ round(x, 1) + g", draw("poisson"), "poisson", exposure="w")
    fit.save(tmp_path / "model.json")
    data = hostile("poisson")
    found = gk.load(tmp_path / "model.json").evaluate(written(data, tmp_path / "parts"), by)
    want = fit.evaluate(data, by)
    assert found.index.tolist() == want.index.tolist()
    close(found, want, 1e-9, 1e-12, equal_nan=True)
    assert found["rows"].sum() == 468 and "Left out" in found.attrs["notes"][0]


def test_bad_arguments():
    data = draw("poisson")
    fit, new = model("poisson", data), data.replace({"g": {"a": "new"}})
    with refused("lack", "'y'"):
        fit.evaluate(data.drop(columns="y"))
    with refused("'nope'"):
        fit.evaluate(data, by="nope")
    with refused("'new'", "unseen"):
        fit.evaluate(new)
    assert fit.evaluate(new, unseen="nan")["rows"].item() == (data["g"] != "a").sum()
    with refused("rising edges"):
        fit.evaluate(by="x", bands=[2, 1])
    with refused("no rows"):
        fit.evaluate(data.assign(x=np.nan))


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(canvas.Figure, "svg", lambda figure: "")  # which takes most of the time
    fit, new = model("binomial", draw("binomial"), "x"), draw("binomial", seed=1)
    fit.save("m.json")
    new.replace({"g": {"a": "<b>"}}).to_csv("new.csv", index=False)
    command = ["evaluate", "m.json", "new.csv", "--by", "g"]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    close(found["auc"], metrics.roc_auc_score(new["y"], fit.predict(new)))
    close([group["ratio"] for group in found["groups"]], fit.evaluate(new, "g")["ratio"])
    assert main([*command, "--report", "page.html"]) == 0
    assert f"{found['auc']:.3f}" in capsys.readouterr().out
    page = (tmp_path / "page.html").read_text()
    assert 'alt="Lift' in page and "&lt;b&gt;" in page and "<b>" not in page
    assert main([*command, "--report", "new.csv"]) != 0
