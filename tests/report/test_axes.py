"""Plots show all the rows, on axes that can be read."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import stats
from support import close

import glmkit as gk
from glmkit.diagnostics import plot_data

RNG = np.random.default_rng(0)
COUNTS = {
    "rare": np.append(RNG.poisson(0.01, 999), 6),
    "rare with one far": np.append(RNG.poisson(0.01, 999), 700),
    "long tail": RNG.negative_binomial(0.5, 0.01, 1000),
    "zeros far from the rest": RNG.poisson(1000, 1000) * (RNG.random(1000) > 0.2),
    "millions": np.append(RNG.negative_binomial(1, 1e-6, 998), [0, 1]),
}


def assert_labels_are_apart(figure):
    figure.draw_without_rendering()
    for ax in figure.axes:
        low, high = ax.get_xlim()
        shown = [t for t in ax.get_xticklabels() if low <= t.get_position()[0] <= high]
        boxes = [label.get_window_extent() for label in shown]
        assert all(left.x1 <= right.x0 for left, right in pairwise(boxes)), shown


@pytest.mark.parametrize("case", COUNTS)
def test_the_rootogram_holds_every_row_and_keeps_zero_from_one(case):
    y = COUNTS[case]
    fit = gk.glm("y ~ 1", {"y": y}, "poisson")
    (bars,) = plot_data.panels(
        fit._estimate, fit._model_frame, "rootogram", np.random.default_rng(0)
    )
    assert bars.edges[:3].tolist() == [-1, 0, 1]
    assert bars.observed[:2].tolist() == [(y == 0).sum(), (y == 1).sum()]
    assert bars.observed.sum() == len(y)
    close(bars.expected, len(y) * np.diff(stats.poisson.cdf(bars.edges, y.mean())), atol=1e-4)
    assert bars.expected.sum() > len(y) - 1
    assert_labels_are_apart(fit.plot("rootogram"))


@pytest.mark.parametrize(
    "levels",
    [
        [f"WM{k}" for k in range(10)],
        [f"a long name for region {k}" for k in range(15)],
        [f"g{k}" for k in range(60)],
        [*range(100_000, 900_000, 20_000)],
        [190_001, 190_002, 190_003, 190_030],
    ],
    ids=lambda levels: str(levels[0]),
)
@pytest.mark.parametrize("kind", ["predictors", "effects"])
def test_tick_labels_do_not_overlap(levels, kind):
    data = {"g": levels * 5, "y": np.random.default_rng(0).normal(size=5 * len(levels))}
    assert_labels_are_apart(gk.glm("y ~ g", data).plot(kind))


def test_a_balanced_design_shows_its_one_leverage_as_it_is():
    data = {"a": list("pq") * 16, "y": np.sin(range(32))}
    figure = gk.glm("y ~ a", data).plot()
    figure.draw_without_rendering()
    (ax,) = (ax for ax in figure.axes if ax.get_xlabel() == "leverage")
    assert ax.get_xlim()[0] == 0 < 2 / 32 < ax.get_xlim()[1]
    assert not any(ax.xaxis.get_offset_text().get_text() for ax in figure.axes)
