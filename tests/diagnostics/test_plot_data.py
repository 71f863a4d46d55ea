"""Plots and the HTML page."""

import base64
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import special, stats
from support import close, draw, model, quietly, refused

import glmkit as gk
from glmkit.diagnostics import plot_data


def panels(fit, kind):
    return plot_data.panels(fit._estimate, fit._model_frame, kind, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("family", "titles"),
    [
        ("poisson", {"Rootogram"}),
        ("binomial", {"Calibration"}),
        ("multinomial", {"Calibration"}),
        ("ordinal", {"Calibration"}),
        ("dirichlet", set()),
        ("quasipoisson", set()),
    ],
)
def test_each_response_gets_the_plots_that_suit_it(family, titles):
    figure = model(family, draw(family)).plot()
    found = {ax.get_title("left").split(":")[0] for ax in figure.axes}
    assert found & {"Rootogram", "Calibration"} == titles
    assert ("Residuals against the normal" in found) == (family != "quasipoisson")
    assert {"x", "z", "g", "leverage"} <= {ax.get_xlabel() for ax in figure.axes}
    assert (
        "matplotlib.pyplot" not in sys.modules or not sys.modules["matplotlib.pyplot"].get_fignums()
    )


def test_a_plot_that_does_not_suit_is_refused():
    fit = gk.glm("y ~ x", draw("gamma"), "gamma")
    with refused("rootogram", "'qq'"):
        fit.plot("rootogram")
    with refused("'leverage'"):
        fit.plot("leverge")


@pytest.mark.parametrize("n", [25, 400])
def test_the_envelope_holds_about_95_percent_of_normal_samples(n):
    (qq,) = panels(gk.glm("y ~ x", draw("gaussian", n)), "qq")
    z = np.sort(np.random.default_rng(0).normal(size=(4000, n)))
    assert 0.93 < ((qq.envelope[0] < z) & (z < qq.envelope[1])).all(axis=1).mean() < 0.97


def test_the_rootogram_and_the_calibration_curve_count_frequencies():
    data = draw("poisson")
    fit = gk.glm("y ~ x", data, "poisson", frequency="w")
    (bars,) = panels(fit, "rootogram")
    k = bars.edges[1:]
    close(bars.expected, stats.poisson.pmf(k[:, None], fit.fitted.to_numpy()) @ data["w"])
    close(bars.observed, [data["w"][data["y"] == each].sum() for each in k])
    data["y"] = data["y"] > 3
    (curve,) = panels(gk.glm("y ~ g", data, "binomial", frequency="w"), "calibration")
    predicted, seen, low, high = curve.curves[True]
    close(seen, predicted, 1e-7)
    assert ((low < seen) & (seen < high)).all()


def test_many_rows_are_drawn_as_a_density_that_keeps_the_outlier():
    data = draw("gaussian", 60_000)
    data.loc[7, "y"] += 0.6
    fit = gk.glm("y ~ x + g", data)
    (panel,), (ax,) = panels(fit, "fitted"), fit.plot("fitted").axes
    close(np.median(panel.quartiles, axis=1), special.ndtri([0.25, 0.5, 0.75]), atol=0.03)
    points = ax.collections[-1].get_offsets()
    assert len(points) < 1000
    close(points[:, 1].max(), fit.residuals().max())
    assert len(panels(fit, "qq")[0].observed) < 1000


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = [], "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def plotted(self):
        images = (
            base64.b64decode(s.removeprefix("data:image/svg+xml;base64,"), validate=True)
            for s in self.sources
        )
        return "\n".join("".join(ElementTree.fromstring(svg).itertext()) for svg in images)


@pytest.mark.filterwarnings("ignore:Glyph")  # where no Chinese font is installed
def test_names_appear_as_typed_and_the_page_is_self_contained(tmp_path):
    name, levels = '<script>alert("$a^$")</script>', ["$\\x$", "北京", "_[b]c", "</td>&lt;"]
    data = draw("negative_binomial").rename(columns={"x": name})
    data["g"] = data["g"].map(dict(zip("abcd", levels, strict=True)))
    data["y"] += (20 * data[name] ** 2).round()
    fit = gk.glm(f"y ~ `{name}` + g", data, "poisson")
    fit.report(tmp_path / "r.html")
    page = Page(tmp_path / "r.html")
    assert "script" not in page.tags
    assert all(text in page.text and text in page.plotted() for text in (name, *levels[1:]))
    assert levels[0] in page.plotted()
    assert (
        page.text.index("leading cause")
        < page.text.index("Coefficients")
        < page.text.index("Plots")
    )
    assert name in str(fit.check())
    assert fit.plot("predictors")._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("formula", "options", "said"),
    [
        ("y ~ x", {"family": "poisson", "weights": "w"}, "frequency"),
        ("I(x > 0) ~ x", {"family": "binomial"}, "no residuals"),
    ],
)
def test_a_page_says_what_it_cannot_show(formula, options, said, tmp_path):
    quietly(formula, draw("poisson"), **options).report(tmp_path / "r.html")
    assert said in Page(tmp_path / "r.html").text


def test_a_failed_write_is_one_error_and_leaves_the_old_page(tmp_path, monkeypatch):
    fit, path = gk.glm("y ~ 1", draw("gaussian", 30)), tmp_path / "r.html"
    with refused("Cannot write", "absent"):
        fit.report(tmp_path / "absent" / "r.html")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with refused("No space"):
        fit.report(path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]
