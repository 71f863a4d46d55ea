"""Maximum entropy, and its agreement with maximum likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, spatial, special, stats
from support import close, refused

import glmkit as gk
from glmkit import expfam

DIE = np.arange(1.0, 7)
POWERS = np.column_stack([DIE, DIE**2])


def test_the_loaded_die():
    found = expfam.maxent(DIE[:, None], [4.5])
    close(found.probabilities, [0.0544, 0.0788, 0.1142, 0.1654, 0.2398, 0.3475], 0, 5e-5)
    close(found.probabilities, special.softmax(DIE * found.multipliers))
    close(expfam.maxent(DIE + 1e9, 1e9 + 4.5).probabilities, found.probabilities)
    close(expfam.maxent(DIE * 1e-200, 4.5e-200).multipliers, found.multipliers * 1e200)


def test_it_agrees_with_maximum_likelihood():
    rng = np.random.default_rng(0)
    points = pd.DataFrame({"a": rng.normal(size=30), "b": rng.normal(size=30)})
    data = points.assign(base=rng.uniform(1, 3, 30), count=rng.poisson(4, 30))
    fit = gk.glm("count ~ a + b", data, "poisson", offset="log(base)")
    means = (data["count"] @ points / data["count"].sum())[["b", "a"]]
    found = expfam.maxent(points, means, base=data["base"])
    close(found.multipliers, fit.coef[1:])
    close(found.probabilities, fit.fitted / fit.fitted.sum())

    y, k = rng.poisson(60, 50), np.arange(165)
    found = expfam.maxent(k, y.mean(), base=1 / special.factorial(k))
    close(found.multipliers, expfam.get("poisson").fit(y))


def test_the_conditional_classifier_is_the_softmax_fit():
    """The points are (row, class) pairs, and each row's share of the probability is held."""
    rng, n = np.random.default_rng(1), 60
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = (x @ rng.normal(size=(3, 3)) + 2 * rng.gumbel(size=(n, 3))).argmax(axis=1)
    by_class = np.vstack([np.kron(np.eye(3)[:, 1:], row) for row in x])
    rows = linalg.block_diag(*[np.ones((3, 1))] * n)
    features = np.hstack([by_class, rows])
    found = expfam.maxent(features, features[3 * np.arange(n) + y].mean(axis=0))
    fit = gk.glm("y ~ a + b", {"y": y, "a": x[:, 1], "b": x[:, 2]}, "multinomial")
    close(found.multipliers[:6], fit.coef, 1e-8)
    close(n * found.probabilities.reshape(n, 3), fit.fitted, 1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_it_recovers_any_member_of_the_family(seed):
    rng = np.random.default_rng(seed)
    x, base = rng.uniform(-1, 1, 200), np.exp(rng.normal(0, 3, 200))
    features = x[:, None] ** np.arange(1, 2 + seed % 7)
    p = special.softmax(np.log(base) + features @ rng.normal(0, 8, features.shape[1]))
    close(expfam.maxent(features, p @ features, base).probabilities, p, 0, 1e-9)


def test_a_narrow_law_on_a_wide_grid():
    x = np.linspace(-100, 100, 4001)
    found = expfam.maxent(np.column_stack([x, x**2]), [30, 900.04])
    close(found.probabilities, stats.norm(30, 0.2).pdf(x) * 0.05, 0, 1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_targets_on_a_face_of_the_hull_or_to_either_side(seed):
    rng = np.random.default_rng(seed)
    hull = spatial.ConvexHull(points := rng.normal(size=(30, 3)))
    corners, normal, shares = hull.simplices[0], hull.equations[0, :3], rng.dirichlet([1, 1, 1])
    target = shares @ points[corners]
    close(expfam.maxent(points, target).probabilities[corners], shares, 1e-8)
    inside = target - 1e-9 * normal
    close(expfam.maxent(points, inside).probabilities @ points, inside, 0, 1e-10)
    with refused("infeasible"):
        expfam.maxent(points, target + 1e-6 * normal)


def test_targets_on_the_edge_give_the_limit():
    top = expfam.maxent(DIE, 6)
    close(top.probabilities, DIE == 6)
    assert top.multipliers == [np.inf]
    close(expfam.maxent(POWERS, [2.5, 6.5]).probabilities, [0, 0.5, 0.5, 0, 0, 0], 0, 1e-12)
    close(expfam.maxent(DIE, 6 - 1e-9).probabilities[4], 1e-9, 1e-6)
    redundant = expfam.maxent(np.column_stack([DIE, 2 * DIE, np.ones(6)]), [4.5, 9, 1])
    close(redundant.probabilities, expfam.maxent(DIE, 4.5).probabilities)


@pytest.mark.parametrize(
    ("features", "targets", "base", "mention"),
    [
        (POWERS, [3, 40], None, "feature 1, 40"),
        (pd.DataFrame({"pips": DIE}), {"pips": 7}, None, "'pips'"),
        (DIE, 5.5, [1, 1, 1, 1, 1, 0], "from 1 to 5"),
        (POWERS, [4, 10], None, "together"),
        (POWERS, [2.5, 6.5 - 1e-6], None, "together"),
        (POWERS, [6, 30], None, "together"),
        (np.column_stack([DIE, 2 * DIE]), [4, 9], None, "together"),
        (POWERS, [3], None, "2 features"),
        (DIE, np.nan, None, "finite"),
        (DIE, 3, [1, 1], "base"),
        ([], [], None, "points"),
    ],
)
def test_refusals(features, targets, base, mention):
    with refused(mention):
        expfam.maxent(features, targets, base)
