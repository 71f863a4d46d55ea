"""What is kept on disk must not stop the work."""

import numpy as np
import pytest

from glmkit.execution.base import Partitioned
from glmkit.execution.disk import Disk


def test_results_hold_no_file_open():
    resource = pytest.importorskip("resource")
    parts = Partitioned.made(Disk(), np.arange, [(k,) for k in range(1, 400)])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        held = list(parts)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert [part[-1] for part in held] == list(range(399))
