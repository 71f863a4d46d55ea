"""Kernels run only when they pay, agree with NumPy, and survive any state of numba's cache."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from support import close, draw, refused, same_fit

import glmkit as gk
from glmkit import jit
from glmkit.design.compiled import Compiled, bins


def doubled(x):
    return 2 * x


def test_a_cache_is_used_when_it_can_be_and_is_never_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first, cached, damaged, unwritable = (jit.kernel()(doubled) for _ in range(4))
    assert first(1) == cached(1) == 2 and cached.stats.cache_hits
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    assert damaged(2) == 4
    index.unlink()
    index.mkdir()  # which can be neither read nor replaced
    assert unwritable(3) == 6


def test_kernels_are_loaded_and_compiled_only_once_they_would_have_paid(
    tmp_path, monkeypatch, kernels
):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def process(*fits):
        """Tell, for each fit of 100 passes that save these seconds, whether the kernel ran."""
        monkeypatch.setattr(jit, "_state", jit._State())
        either, ran = jit.otherwise(lambda x: 0)(jit.kernel()(doubled)), []
        for seconds in fits:
            kernels("auto")
            for _ in range(100):
                jit.would_save(seconds / 100)
            ran.append(either(1) == 2)
        return ran

    assert process(0.02, 0.02, 3.0, 0.001) == [False] * 4
    assert process(0.02, 1.0, 1.0) == [False, False, True]  # a large fit is repeated
    assert process(0.02, 0.02, 1.0, 0.001) == [False, False, True, True]  # now from the cache


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("GLMKIT_COMPILE", "yes")
    with refused("GLMKIT_COMPILE", "'yes'", "never"):
        gk.glm("y ~ x", draw("gaussian"))


def grouped(family, rows):
    data, rng = draw(family, rows), np.random.default_rng(1)
    return data.assign(a=rng.integers(rows // 20, size=rows), b=rng.integers(9, size=rows))


@pytest.mark.parametrize("setting", ["never", "always"])
def test_products_agree_with_the_matrix_written_out(setting, kernels):
    fit = gk.glm("y ~ I(x + 50) + g + z:g + C(b) + s(z, k=4)", grouped("gaussian", 2500))
    raw, rng = fit._model_frame.parts.only.raw, np.random.default_rng(0)
    kernels(setting)
    run, dense = Compiled(raw, 20, len(raw)), raw.dense()[:, 20:]
    b, w = rng.normal(size=raw.width), rng.normal(size=len(run))
    close(run.matvec(b), b @ dense, 0, 1e-10)
    close(run.rmatvec(w), dense @ w, 0, 1e-10)
    for weights in w, np.abs(w):
        close(run.gram(weights), dense * weights @ dense.T, 0, 1e-10)
    a = np.einsum("jaq,kbq->jkab", *[rng.normal(size=(2, raw.width, 3))] * 2)
    expected = np.einsum("an,jkab,bn->jkn", dense, a, dense, optimize=True)
    close(run.quadratics(a)[0], expected, 0, 1e-10)
    codes = bins(w, np.array([-1.0, 0.0, w.max()]))
    close(codes, (w > -1) * 1 + (w > 0))
    by_bin, plain = run.tallies([codes], w[None], w[None] ** 2)
    close(by_bin[0, :3, 0], np.eye(3)[:, codes] * w @ dense.T, 0, 1e-10)
    close(plain[0, :3, 0], np.bincount(codes, w**2))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + z:g + C(a)", "poisson"),
        ("y ~ x | a + b + g", "poisson"),
        ("y ~ x + z + g", "negative_binomial"),
        ("y ~ x + g + (1 | a)", "binomial"),
        ("y ~ x + (x | a) + (1 | b)", "gaussian"),
    ],
)
def test_fits_are_the_same_without_kernels(formula, family, fast_path, kernels):
    data = grouped(family, 1200)
    data["y"] = data["y"].where(data["a"] % 3 > 0, np.maximum(data["y"], data["y"][::-1].values))
    fast_path()
    compiled = gk.glm(formula, data, family, weights="w", offset="o")
    kernels("never")
    same_fit(gk.glm(formula, data, family, weights="w", offset="o"), compiled, 1e-6)


@pytest.mark.slow
def test_no_kind_of_fit_imports_numba_before_it_pays():
    script = """
import sys, numpy as np, glmkit as gk
from glmkit.sources import memory
memory.DENSE_VALUES, memory.SAMPLE_ROWS, rng = 0, 128, np.random.default_rng(0)
data = {name: rng.integers(count, size=5000) for name, count in zip("yabg", (2, 300, 200, 4))}
data["x"] = rng.normal(size=5000)
for terms in "x * C(g)", "x | a + b", "s(x) + C(g)", "x + (1 | a)", "(x | a) + (1 | b)":
    for family in "binomial", "gaussian":
        gk.glm(f"y ~ {terms}", data, family).predict(data, interval="confidence")
sys.exit("numba" in sys.modules)
"""
    settings = os.environ | {"GLMKIT_COMPILE": "never"}
    assert not subprocess.run([sys.executable, "-c", script], env=settings).returncode
