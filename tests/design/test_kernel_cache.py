"""Kernels run whatever the state of numba's cache."""

import numba

from glmkit.design.kernels.base import kernel


def doubled(x):
    return 2 * x


def test_a_cache_is_used_when_it_can_be_and_is_never_needed(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    first, cached, damaged, unwritable = (kernel()(doubled) for _ in range(4))
    assert first(1) == cached(1) == 2 and cached.stats.cache_hits
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(index.read_bytes()[:40])
    assert damaged(2) == 4
    index.unlink()
    index.mkdir()  # which can be neither read nor replaced
    assert unwritable(3) == 6
